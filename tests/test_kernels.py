"""The PTX that selftest embeds, run in an interpreter and launched as the worker launches it."""

import re

import numpy as np
import pytest
from support import ptx
from support.box import ROOT
from support.ptx_memory import Fault, Memory

CODE = "".join(path.read_text() for path in sorted(ROOT.glob("src/selftest/kernels/*.ptx")))
KERNELS = ptx.parse(CODE)
ONES = 2**64 - 1
SEED = 0xFEDCBA9876543210
STRIPES = 0x5555555555555555
TILE = 128
SUMMAND_RANGE = 255
PRODUCTS = {np.float32: "multiply_single", np.float16: "multiply_half"}
# Part of a warp, a block that loops, and three blocks whose last round ends within a warp.
COUNTS = [2, 1000, 9002]


class Gpu(Memory):
    kernels = KERNELS

    def launch(self, name, blocks, *values):
        ptx.launch(self.kernels[name], self, blocks, *values)

    def mutate(self, name, pattern, replacement, occurrence=0):
        """Changes one place in a kernel's text."""
        start = CODE.index(f".entry {name}(")
        code = CODE[start : CODE.index("\n}", start) + 2]
        match = list(re.finditer(pattern, code))[occurrence]
        code = code[: match.start()] + match.expand(replacement) + code[match.end() :]
        self.kernels = KERNELS | ptx.parse(code)

    def tally(self, name, values, *rest):
        """How many values a check finds wrong, and the first one's position."""
        found = self.put(np.array([0, ONES], np.uint64))
        self.launch(name, blocks_for(len(values)), found, self.put(values), len(values), *rest)
        return self.get(found, np.uint64).tolist()

    def multiply(self, a, b):
        c, n = self.allocate(a.nbytes), len(a)
        self.launch(PRODUCTS[a.dtype.type], (n // TILE) ** 2, c, self.put(a), self.put(b), n)
        return self.get(c, a.dtype).reshape(n, n)

    def weigh(self, matrix, weights):
        n = len(matrix)
        sums = self.put(np.zeros(n, np.uint64))
        self.launch("weigh", n, sums, self.put(matrix), self.put(weights), n, matrix.itemsize)
        return self.get(sums, np.uint64).tolist()


@pytest.fixture
def gpu():
    return Gpu()


def blocks_for(count):
    return count // ptx.THREADS // 16 + 1


def random_word(seed, position):
    word = (seed + position * 0x9E3779B97F4A7C15) & ONES
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & ONES
    word = (word ^ word >> 27) * 0x94D049BB133111EB & ONES
    return word ^ word >> 31


def pattern(count, mask=ONES, flip=0):
    return np.array([random_word(SEED, i) & mask ^ flip for i in range(count)], np.uint64)


def wholes(seed, count, limit):
    tops = [random_word(seed, i) >> 32 for i in range(count)]
    return np.array([top * (2 * limit + 1) // 2**32 - limit for top in tops])


def matrices(n, limit):
    return np.random.default_rng(n).integers(-limit, limit, (2, n, n), endpoint=True)


def test_the_worker_has_no_other_kernels():
    source = (ROOT / "src/selftest/worker/gpu.c").read_text()
    assert set(re.findall(r'\[KERNEL_\w+\] = \{"(\w+)"', source)) == set(KERNELS)
    assert len(KERNELS) == 10


def test_nothing(gpu):
    gpu.launch("nothing", 1)


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("mask, flip", [(ONES, 0), (ONES, ONES), (0, STRIPES), (ONES - 1, 1)])
def test_fill_writes_the_pattern_that_check_expects(gpu, count, mask, flip):
    address = gpu.allocate(count * 8)
    gpu.launch("fill", blocks_for(count), address, count, SEED, mask, flip)
    words = gpu.get(address, np.uint64)
    assert words.tolist() == pattern(count, mask, flip).tolist()
    assert gpu.tally("check", words, SEED, mask, flip) == [0, ONES]


@pytest.mark.parametrize("wrong", [[0], [9001], [700, 701, 1537, 8000], range(5, 9002)])
@pytest.mark.parametrize("bit", [0, 63])
def test_check_finds_wrong_words(gpu, wrong, bit):
    words = pattern(9002)
    words[wrong] ^= np.uint64(1 << bit)
    assert gpu.tally("check", words, SEED, ONES, 0) == [len(wrong), wrong[0]]


@pytest.mark.parametrize("count", [256, 1024, 1000])
def test_copy(gpu, count):
    words, target = pattern(2 * count), gpu.allocate(count * 16)
    gpu.launch("copy", count // ptx.THREADS, target, gpu.put(words), count)
    assert gpu.get(target, np.uint64).tolist() == words.tolist()


@pytest.mark.parametrize("count", COUNTS)
def test_checksum(gpu, count):
    words, sums = pattern(count), gpu.put(np.zeros(3, np.uint64))
    gpu.launch("checksum", 2 * 4, sums + 8, gpu.put(words), count)  # two multiprocessors
    expected = sum(random_word(word, i) for i, word in enumerate(words.tolist())) & ONES
    assert gpu.get(sums, np.uint64).tolist() == [0, expected, 0]


@pytest.mark.parametrize("count", [1, 9002])
@pytest.mark.parametrize(
    "dtype, limit, divisor",
    [
        (np.float32, 2**23, 2**23),
        (np.float32, SUMMAND_RANGE, 1),
        (np.float16, 2**10, 2**10),
        (np.float16, 1, 1),
    ],
)
def test_fill_numbers(gpu, count, dtype, limit, divisor):
    size = np.dtype(dtype).itemsize
    address = gpu.allocate(count * size)
    gpu.launch("fill_numbers", blocks_for(count), address, count, size, SEED, limit, divisor)
    assert gpu.get(address, dtype).tolist() == (wholes(SEED, count, limit) / divisor).tolist()


@pytest.mark.parametrize("count, ranks", [(1, 1), (1000, 8), (9002, 3)])
def test_check_sums_finds_only_wrong_sums(gpu, count, ranks):
    sums = sum(wholes(SEED + rank, count, SUMMAND_RANGE) for rank in range(ranks)).astype("f4")
    assert gpu.tally("check_sums", sums, SEED, ranks) == [0, ONES]
    sums[-1] = np.nan
    assert gpu.tally("check_sums", sums, SEED, ranks) == [1, count - 1]
    if count > 1:
        sums[[300, 777]] += 0.5
        assert gpu.tally("check_sums", sums, SEED, ranks) == [3, 300]


@pytest.mark.parametrize("dtype", PRODUCTS)
@pytest.mark.parametrize("n", [20, 300])
def test_weigh_spoils_only_the_rows_that_are_not_whole(gpu, dtype, n):
    numbers, weights = matrices(n, 2000)[0], pattern(n, ONES - 1, 1)
    matrix, terms = numbers.astype(dtype), numbers.astype(object) * weights.astype(object)
    for row, column, value in [(1, 0, 0.5), (2, 7, np.nan), (3, 9, np.inf), (n - 1, n - 1, -1.5)]:
        matrix[row, column] = value
        terms[row, column] = random_word(1, row * n + column)
    assert gpu.weigh(matrix, weights) == [sum(row) & ONES for row in terms]


@pytest.mark.parametrize("dtype, limit", [(np.float32, 31), (np.float16, 1)])
def test_a_product_of_whole_numbers_is_exact(gpu, dtype, limit):
    a, b = matrices(2 * TILE, limit)
    assert np.array_equal(gpu.multiply(a.astype(dtype), b.astype(dtype)), a @ b)


@pytest.mark.parametrize("dtype, limit", [(np.float32, 2**23), (np.float16, 2**10)])
def test_a_product_of_fractions_is_as_close_as_the_worker_demands(gpu, dtype, limit):
    a, b = matrices(TILE, limit) / limit
    exact = a @ b
    allowed = (abs(exact) + 64) * 2**-9 if dtype == np.float16 else TILE * 2**-21
    assert (abs(gpu.multiply(a.astype(dtype), b.astype(dtype)) - exact) <= allowed).all()


def test_the_interpreter_rounds_a_fused_multiply_add_once():
    # The exact sum is just under a tie between two floats; as a double it is the tie.
    a, b, c = np.float32([[1 + 2**-23], [1 - 2**-23], [2**24 + 2]])
    assert np.float32(ptx.fused_multiply_add(a, b, c)) == 2**24 + 2


def test_the_interpreter_refuses_bad_buffers(gpu):
    def copy(target, source):
        gpu.synchronize()
        gpu.launch("copy", 1, target, source, 256)

    source = gpu.put(pattern(514))
    with pytest.raises(Fault, match="outside an allocation: st.global"):
        copy(gpu.allocate(4095), source)
    with pytest.raises(Fault, match="outside an allocation: ld.global"):
        copy(gpu.allocate(4096), source - 16)
    with pytest.raises(Fault, match="misaligned access: ld.global"):
        copy(gpu.allocate(4096), source + 8)
    with pytest.raises(Fault, match="never written: ld.global"):
        copy(gpu.allocate(4096), gpu.allocate(4096))
    with pytest.raises(Fault, match="race between threads: st.global"):
        copy(source + 16, source)


BARRIER = r"bar\.sync\s+0;"
ONLY_BELOW = r"mov.u32 %r0, %tid.x; setp.lt.u32 %p0, %r0, {}; @%p0 \g<0>"
STRIDE = r"(wmma\.load\.a.*), %r\d+;"


@pytest.mark.parametrize(
    "dtype, change, complaint",
    [
        (np.float32, (r"fma\.rn", "fma.rz"), "unknown instruction: fma.rz"),
        (np.float32, (BARRIER, "", 0), "race between threads: st.shared"),
        (np.float32, (BARRIER, "", 1), "race between threads: ld.shared"),
        (np.float32, (BARRIER, ONLY_BELOW.format(224)), "not all threads reach the barrier"),
        (np.float32, (r"left\[4096\]", "left[4092]"), "outside an allocation: st.shared"),
        (np.float32, (r"st\.shared.*", ""), "never written: ld.shared"),
        (np.float16, (BARRIER, "", 0), "race between threads: st.shared"),
        (np.float16, (BARRIER, "", 1), "race between threads: wmma.load"),
        (np.float16, (BARRIER, "", 2), "race between threads: ld.shared"),
        (np.float16, (BARRIER, "", 3), "race between threads: wmma.store"),
        (np.float16, (r"\.align 32", ".align 16"), "misaligned access: wmma.load"),
        (np.float16, (STRIDE, r"\1, 40;"), "misaligned access: wmma.load"),
        (np.float16, (STRIDE, r"\1, 0;"), "stride is shorter than a row"),
        (np.float16, (STRIDE, r"\1, %tid.x;"), "the warp's operands differ"),
        (np.float16, (r"wmma\.mma", ONLY_BELOW.format(255)), "not all of the warp"),
        (np.float16, (r"wmma\.load\.a", "wmma.load.b"), "no fragment of a"),
        (np.float16, (r"(wmma\.store.*\{)(%r\d+), (%r\d+)", r"\1\3, \2"), "no fragment of sum"),
    ],
)
def test_the_interpreter_refuses_a_spoilt_product(gpu, dtype, change, complaint):
    with pytest.raises(Fault, match=complaint):
        gpu.mutate(PRODUCTS[dtype], *change)
        gpu.multiply(*matrices(TILE, 1).astype(dtype))
