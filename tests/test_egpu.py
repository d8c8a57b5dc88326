"""`egpu` on a made-up laptop with two GTX 1060s, one of them on Thunderbolt."""

import re
import threading

import pytest
from support.sites import ENCLOSURE_UUID, THUNDERBOLT, Laptop, kills, snapshot, use

XORG = "etc/X11/xorg.conf.d/99-gpubox-egpu.conf"
SHOWN = ("egpu", "enable", "--display")


@pytest.fixture
def laptop(box):
    return use(box, Laptop(box.home / "machine"))


@pytest.fixture
def plugged(box, laptop):
    return use(box, laptop.plug())


def actions(box, site, *words):
    use(box, site)
    return [step["action"] for step in box.json("egpu", *words, "--json")["steps"]]


def boot(box, site, *options):
    """Returns the BusID that Xorg would then read, or None."""
    use(box, site.reboot())
    box("egpu", "boot", *options)
    texts = [path.read_text() for path in site.root.glob("etc/X11/**/*.conf") if path.exists()]
    return next(iter(re.findall(r'BusID "(.*)"', "".join(texts))), None)


def test_status(box, plugged):
    use(box, plugged.open_node(4242, "python3", "/dev/nvidia1").connect(0, "0-3", "Dock", "d0"))
    status = box.json("egpu", "status", "--json")
    assert [(e["name"], e["authorized"], e["security"]) for e in status["enclosures"]] == [
        ("Razer Core X", True, "user"),
        ("Razer Dock", False, "user"),
    ]
    assert [(g["external"], g["lanes"], g["users"]) for g in status["gpus"]] == [
        (False, 16, []),
        (True, 4, [{"pid": 4242, "name": "python3"}]),
    ]
    text = box("egpu").stdout
    assert "40 Gb/s" in text and re.search(
        r"3c:00.0 .* external .* 4 of 16 .* python3 \(4242", text
    )


def test_an_enclosures_own_bridge_shows_it_where_the_firmware_does_not(box, laptop):
    use(box, laptop.plug(is_marked=False))
    assert not box.json("egpu", "--json")["gpus"][1]["external"]
    laptop.put({f"{laptop.external}/../vendor": "0x8086", f"{laptop.external}/../device": "0x15da"})
    assert box.json("egpu", "--json")["gpus"][1]["external"]


@pytest.mark.parametrize("name", ["0-1", "core x", "Razer Core X", ENCLOSURE_UUID.upper()])
def test_authorize_approves_the_named_device_alone(box, laptop, name):
    use(box, laptop.connect().connect(0, "0-3", "Dock", "d0"))
    assert "can read all of the machine's memory" in box("egpu", "authorize", name).stdout
    approvals = [(laptop.root / THUNDERBOLT / d / "authorized").read_text() for d in ["0-1", "0-3"]]
    assert approvals == ["1", "0\n"]
    assert actions(box, laptop, "authorize", name) == []


def test_authorize_refuses_what_is_not_one_usable_device(box, laptop):
    before = snapshot(use(box, laptop.connect().connect(0, "0-3", uuid="d0")).root)
    assert "name the one device" in box("egpu", "authorize", status=2).stderr
    for name in ["all", "*", "", "0-0"]:
        assert "no Thunderbolt device is called" in box("egpu", "authorize", name, status=1).stderr
    assert "both 0-1 and 0-3" in box("egpu", "authorize", "Core X", status=1).stderr
    assert snapshot(laptop.root) == before
    laptop.put({f"{THUNDERBOLT}/domain0/security": "dponly"})
    assert "BIOS" in box("egpu", "authorize", "0-1", status=1).stderr


def test_authorize_goes_through_bolt(box, laptop):
    laptop.connect().programs_at("usr/bin/boltctl")
    enrol, once = "$ boltctl enroll --policy auto", "$ boltctl authorize"
    assert actions(box, laptop, "authorize", "0-1") == [f"{enrol} {ENCLOSURE_UUID}"]
    assert actions(box, laptop, "authorize", "0-1", "--once") == [f"{once} {ENCLOSURE_UUID}"]
    laptop.put({f"var/lib/boltd/devices/{ENCLOSURE_UUID}": ""})
    assert actions(box, laptop, "authorize", "0-1") == [f"{once} {ENCLOSURE_UUID}"]


def test_a_secure_port_is_given_a_secret_key_and_then_challenged(box, laptop):
    device = laptop.root / THUNDERBOLT / "0-1"
    use(box, laptop.connect().put({f"{THUNDERBOLT}/domain0/security": "secure\n"}))
    first = box("egpu", "authorize", "0-1")
    key, kept = (device / "key").read_text(), f"var/lib/gpubox/thunderbolt/{ENCLOSURE_UUID}"
    assert re.fullmatch("[0-9a-f]{64}", key) and key not in first.stdout + first.stderr
    assert (laptop.root / kept).stat().st_mode & 0o077 == 0
    actions(box, laptop.connect(), "authorize", "0-1")
    assert [(device / name).read_text() for name in ["key", "authorized"]] == [key, "2"]


@pytest.mark.parametrize("options", [[], ["--display"]])
def test_enable_twice_changes_nothing_more_and_disable_restores_every_byte(box, plugged, options):
    before = snapshot(plugged.root)
    assert actions(box, plugged, "enable", "--dry-run", *options)
    assert snapshot(plugged.root) == before
    box("egpu", "enable", *options)
    enabled = snapshot(plugged.root)
    assert actions(box, plugged, "enable", *options) == []
    assert snapshot(plugged.root) == enabled and (XORG in enabled) == bool(options)
    box("egpu", "disable")
    assert snapshot(plugged.root) == before


@pytest.mark.full
def test_an_enable_that_is_killed_is_safe_to_boot_and_can_be_undone(box, plugged):
    before = snapshot(plugged.root)
    for count in kills(box, *SHOWN):
        assert boot(box, plugged.unplug()) is None
        box("egpu", "disable")
        use(box, plugged.plug().put({"proc/sys/kernel/random/boot_id": "1\n"}))
        assert snapshot(plugged.root) == before, count


def test_each_boot_chooses_anew(box, plugged):
    box(*SHOWN)
    assert boot(box, plugged) == "PCI:60@0:0:0"
    variables = (plugged.root / "run/environment.d/60-gpubox-egpu.conf").read_text()
    assert "KWIN_DRM_DEVICES=/dev/dri/card1:/dev/dri/card0\n" in variables
    rule = (plugged.root / "run/udev/rules.d/61-gpubox-egpu.rules").read_text()
    assert 'KERNELS=="0000:3c:00.0", TAG+="mutter-device-preferred-primary"' in rule

    assert boot(box, plugged.unplug()) is None
    assert not list(plugged.root.glob("run/**/*gpubox-egpu*"))
    assert boot(box, plugged.plug(0x0A)) == "PCI:10@0:0:0"
    assert box.json("egpu", "--json")["display"] == "external"
    box("egpu", "enable")
    assert not (plugged.root / XORG).exists() and boot(box, plugged) is None


@pytest.mark.parametrize(
    "fault",
    [
        lambda m: m.put({f"{m.external}/drm/card1/card1-DP-1/status": "disconnected\n"}),
        lambda m: m.drop(f"{m.external}/drm/card1/card1-DP-1"),
        lambda m: m.drop(f"proc/driver/nvidia/gpus/{m.address}"),
        lambda m: m.drop("usr/lib/xorg/modules"),
        lambda m: m.put({f"{m.external}/device": "0x2684"}),
        lambda m: m.load_module("570.1") or m,
    ],
    ids=["no screen", "no outputs", "not started", "no Xorg driver", "another card", "mismatch"],
)
def test_a_card_that_could_show_nothing_does_not_get_the_display(box, plugged, fault):
    box(*SHOWN)
    assert boot(box, fault(plugged)) is None


def test_an_output_that_nobody_has_looked_at_is_probed_and_not_trusted(box, plugged):
    status = f"{plugged.external}/drm/card1/card1-DP-1/status"
    box(*SHOWN)
    assert boot(box, plugged.put({status: "unknown\n"})) is None
    assert (plugged.root / status).read_text() == "detect"


def test_no_choice_outlives_its_boot_or_broken_settings(box, plugged):
    box(*SHOWN)
    box("egpu", "boot")
    assert not (plugged.reboot().root / XORG).exists()
    box("egpu", "boot")
    use(box, plugged.put({"etc/gpubox/egpu.json": "{"}))
    assert "egpu.json is not valid JSON" in box("egpu", "boot", status=1).stderr
    assert not (plugged.root / XORG).exists()


def test_a_boot_waits_for_the_card(box, plugged):
    box(*SHOWN)
    information = plugged.root / f"proc/driver/nvidia/gpus/{plugged.address}/information"
    hidden = information.rename(information.with_name("not-yet"))
    timer = threading.Timer(0.5, hidden.rename, [information])
    timer.start()
    assert "Give the display" in box("egpu", "boot", "--wait=20").stdout
    timer.join()


def test_a_card_that_looks_internal_is_told_from_its_twin_by_uuid(box, laptop):
    use(box, laptop.plug(is_marked=False))
    assert "--gpu ADDRESS" in box(*SHOWN, status=1).stderr
    box(*SHOWN, "--gpu", laptop.address)
    assert boot(box, laptop.unplug()) is None
    assert boot(box, laptop.plug(0x41, is_marked=False)) == "PCI:65@0:0:0"


def test_modesetting_prime_and_the_xwrapper(box, plugged):
    steps = actions(box, plugged.put({"etc/prime-discrete": "off\n"}), *SHOWN[1:])
    assert "$ prime-select on-demand" in steps and "$ update-initramfs -u" in steps
    options = (plugged.root / "etc/modprobe.d/gpubox-egpu.conf").read_text()
    wrapper = (plugged.root / "etc/X11/Xwrapper.config").read_text()
    assert options == "options nvidia-drm modeset=1\n"
    assert wrapper == "# by the package\nallowed_users=console\nneeds_root_rights=yes\n"
    assert "$ prime-select intel" in actions(box, plugged, "disable")

    plugged.link("etc/systemd/system/display-manager.service", "sddm.service")
    plugged.put({"proc/cmdline": "nvidia-drm.modeset=1"})
    assert not re.search("Xwrapper|initramfs", str(actions(box, plugged, *SHOWN[1:])))


@pytest.mark.parametrize(
    "text",
    [
        '\tbusid  "pci:60:0:0"\r\n',
        'BusID "060@00:000:0"',
        'BusID "PCI:9:0:0"\nOption "AllowExternalGpus" "True"',
    ],
)
def test_a_file_that_pins_the_card_is_set_aside(box, plugged, text):
    others = {"etc/X11/xorg.conf.d/10-inner.conf": 'BusID "PCI:16:0:0" # not PCI:60:0:0'}
    before = snapshot(use(box, plugged.put({"etc/X11/xorg.conf": text, **others})).root)
    box(*SHOWN)
    assert [(plugged.root / n).exists() for n in ["etc/X11/xorg.conf", *others]] == [False, True]
    box("egpu", "disable")
    assert snapshot(plugged.root) == before


@pytest.mark.parametrize("again", [False, True])
def test_a_file_that_was_set_aside_outlives_a_new_one_in_its_place(box, plugged, again):
    first, second = 'BusID "PCI:60:0:0"', 'BusID "PCI:60:0:0" # by nvidia-xconfig'
    actions(box, plugged.put({"etc/X11/xorg.conf": first}), *SHOWN[1:])
    use(box, plugged.put({"etc/X11/xorg.conf": second, "etc/X11/xorg.conf.gpubox-1": "older"}))
    if again:
        assert actions(box, plugged, *SHOWN[1:]) == ["remove /etc/X11/xorg.conf"]
    assert "becomes /etc/X11/xorg.conf.gpubox-2" in box("egpu", "disable").stdout
    files = [path for path in sorted(plugged.root.glob("etc/X11/xorg.conf*")) if path.is_file()]
    assert [path.read_text() for path in files] == [second, "older", first]


def test_a_devices_name_stays_on_its_line(box, laptop):
    use(box, laptop.connect(name="a\x1b[2J\n0-3"))
    assert "Razer a?[2J 0-3 " in box("egpu").stdout


def test_eject_does_not_cut_off_a_disk_in_the_enclosure(box, plugged):
    for disk, port in [("nvme0n1", "0000:00:1d.0"), ("sda", "0000:00:1c.0/0000:3b:02.0")]:
        folder = f"sys/devices/pci0000:00/{port}/block/{disk}"
        use(box, plugged.put({f"{folder}/size": "1"}).link(f"sys/block/{disk}", f"/{folder}"))
        plan = box("egpu", "eject", "--dry-run").stdout
        assert ("unmount it" in plan, "authorized" in plan) == (disk == "sda", disk != "sda")


def test_eject_names_the_users_and_changes_nothing(box, plugged):
    plugged.open_node(11, "python3", "/dev/nvidia1").open_node(12, "gnome-shell", "/dev/dri/card1")
    plugged.run_daemon(13, "mapper").put({"proc/13/maps": "7f-80 rw-s 0 0:5 9  /dev/nvidia1\n"})
    before = snapshot(use(box, plugged.open_node(14, "inner", "/dev/nvidia0")).root)
    message = box("egpu", "eject", status=1).stderr
    assert "in use by python3 (11), gnome-shell (12), mapper (13);" in message
    assert snapshot(plugged.root) == before


def test_eject_takes_the_safe_order(box, plugged):
    box(*SHOWN)
    box("egpu", "boot")
    plugged.open_node(9, "nvidia-persistenced", "/dev/nvidia1").put({"sys/module/nvidia/x": ""})
    steps = actions(box, plugged.open_node(14, "inner", "/dev/nvidia0"), "eject")
    assert [step for step in steps if "/run/" not in step and "udevadm" not in step] == [
        "$ systemctl stop nvidia-persistenced",
        "write 1 to /sys/bus/pci/devices/0000:3c:00.1/remove",
        "write 1 to /sys/bus/pci/devices/0000:3c:00.0/remove",
        "write 0 to /sys/bus/thunderbolt/devices/0-1/authorized",
        "$ systemctl start nvidia-persistenced",
    ]
    assert (plugged.root / plugged.external / "remove").read_text() == "1"
    assert not (plugged.root / XORG).exists()


def test_eject_unloads_the_driver_of_a_lone_card_and_spares_a_dock(box, plugged):
    plugged.drop("proc/driver/nvidia/gpus/0000:10:00.0", "sys/bus/pci/devices/0000:10:00.0")
    plugged.put({f"sys/module/{name}/x": "" for name in ["nvidia", "nvidia_uvm"]})
    steps = actions(box, plugged.connect(1, "0-3", "Dock", "d0"), "eject")
    assert steps[0] == "$ rmmod nvidia_uvm nvidia" and "authorized" not in str(steps)
    plugged.unplug()
    assert "no external NVIDIA GPU" in box("egpu", "eject", status=1).stderr


def test_a_card_plugged_in_later_serves_the_next_run(shell):
    laptop = use(shell, Laptop(shell.home / "machine"))
    shell("egpu", "enable")
    assert shell.sh("ls /dev/nvidia?", "--gpus=all") == "/dev/nvidia0\n"
    rule = (laptop.root / "etc/udev/rules.d/72-gpubox-egpu.rules").read_text()
    use(shell, laptop.plug())
    shell.host(*re.search(r'RUN\+="(.*)"', rule)[1].split())
    assert shell.sh("ls /dev/nvidia?", "--gpus=all") == "/dev/nvidia0\n/dev/nvidia1\n"
    assert shell.sh("ls /dev/nvidia?", "--gpus=device=GPU-1") == "/dev/nvidia1\n"


def test_nodes_get_the_mode_that_the_driver_was_given(box, plugged):
    use(box, plugged.put({"proc/driver/nvidia/params": "ModifyDeviceFiles: 0\n"}))
    box("configure", "nodes")
    assert not (plugged.root / "dev/nvidia1").exists()
    plugged.put({"proc/driver/nvidia/params": "ModifyDeviceFiles: 1\nDeviceFileMode: 432\n"})
    box("configure", "nodes")
    assert (plugged.root / "dev/nvidia1").stat().st_mode & 0o777 == 0o660


@pytest.mark.parametrize("words", ["on", "eject 0-1", "status --display", "boot --wait=soon"])
def test_bad_usage(box, words):
    assert re.split("[ =]", words)[-1] in box("egpu", *words.split(), status=2).stderr
