"""An interpreter for the PTX instructions that selftest's kernels use, after NVIDIA's PTX ISA.

Blocks run one after another. A register is an array with an element for each thread, and the
threads that stand at the same instruction execute it together."""

import random
import re
from collections import namedtuple

import numpy as np

from support.ptx_memory import Fault, Memory, require

THREADS, WARP = 256, 32
SIDE = 16  # of wmma's matrices
MOST_STEPS = 200_000  # of a block
# Where shared addresses start, and what makes one generic.
SHARED, WINDOW = 1 << 40, 1 << 48
TYPES = {"pred": np.dtype(bool)} | {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}")
    for letter, kind in zip("busf", "uuif", strict=True)
    for bits in (16, 32, 64)
}


def fused_multiply_add(a, b, c):
    """A double holds the product exactly. The sum is rounded to odd, which does not disturb the
    later rounding to a float."""
    product, c = a.astype(float) * b, c.astype(float)
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    must_move = (abs(error) > 0) & (total.view(np.int64) & 1 == 0)
    return np.nextafter(total, error * np.inf, out=total, where=must_move)


def truncate(a):
    return np.trunc(np.nan_to_num(a.astype(float), nan=0).clip(-(2**31), 2**31 - 1))


# The function, and the type of its result if not that of its operands, which ends the opcode.
# NumPy too wraps integers, shifts all bits out, and rounds to the nearest even float.
ARITHMETIC = {
    r"add\.s(32|64)": (np.add, None),
    r"sub\.s(32|64)": (np.subtract, None),
    r"mul\.lo\.s(32|64)": (np.multiply, None),
    r"mul\.wide\.u32": (lambda a, b: a.astype(np.uint64) * b, "u64"),
    r"mad\.lo\.s64": (lambda a, b, c: a * b + c, None),
    r"div\.u32": (np.floor_divide, None),
    r"div\.rn\.f32": (np.divide, None),
    r"fma\.rn\.f32": (fused_multiply_add, None),
    r"and\.b(32|64)": (np.bitwise_and, None),
    r"or\.b(32|64)": (np.bitwise_or, None),
    r"xor\.b64": (np.bitwise_xor, None),
    r"shl\.b(32|64)": (np.left_shift, None),
    r"shr\.u(32|64)": (np.right_shift, None),
    r"setp\.eq\.b(32|64)": (np.equal, "pred"),
    r"setp\.(ne\.b64|neu\.f32)": (np.not_equal, "pred"),  # "u": true if either is NaN
    r"setp\.lt\.u(32|64)": (np.less, "pred"),
    r"setp\.le\.u64": (np.less_equal, "pred"),
    r"setp\.gt\.u64": (np.greater, "pred"),
    r"setp\.ge\.u64": (np.greater_equal, "pred"),
    r"mov\.(b32|u32|b64)|ld\.param\.b64|cvta\.to\.global\.u64": (np.asarray, None),
    r"cvta\.shared\.u64": (lambda a: a + np.uint64(WINDOW), None),
    r"cvt\.u32\.u64": (np.asarray, "u32"),
    r"cvt\.(u64\.u32|s64\.s32)": (np.asarray, "b64"),
    r"cvt\.(rn\.f32\.(s32|u64)|f32\.f16)": (np.asarray, "f32"),
    r"cvt\.rn\.f16\.f32": (np.asarray, "f16"),
    r"cvt\.rzi\.s32\.f32": (truncate, "s32"),
}
# Each instruction's method of Block. The pattern's groups are its first arguments.
METHODS = {
    r"ld\.(global|shared)(?:\.nc)?(?:\.v[24])?\.(b16|b32|b64)": "load",
    r"st\.(global|shared)(?:\.v4)?\.(b16|b32|b64)": "store",
    r"atom\.global\.(add|min)\.u64": "atomic",
    r"wmma\.load\.([ab])\.sync\.aligned\.row\.m16n16k16\.f16": "wmma_load",
    r"wmma\.mma\.sync\.aligned\.row\.row\.m16n16k16\.f32\.f32": "wmma_multiply",
    r"wmma\.store\.d\.sync\.aligned\.row\.m16n16k16\.f32": "wmma_store",
    r"bar\.sync": "barrier",
    r"bra(?:\.uni)?": "branch",
    r"ret": "leave",
}
# Threads wait at these for all that can still move.
PATIENCE = {"wmma_load": 1, "wmma_multiply": 1, "wmma_store": 1, "barrier": 2}

Instruction = namedtuple("Instruction", "text guard method arguments")
Kernel = namedtuple("Kernel", "parameters arrays labels code")


def decode(text):
    guard, opcode, rest = re.fullmatch(r"(?:@(%p\d+) )?(\S+) ?(.*)", text).groups()
    operands = [
        word[1:-1].split(", ") if word[0] == "{" else word.strip("[]")
        for word in re.findall(r"\{.*?\}|[^, ]+", rest)
    ]
    if opcode == "mov.b64" and isinstance(operands[0], list):
        return Instruction(text, guard, "unpack", operands)
    for pattern, (function, result) in ARITHMETIC.items():
        if re.fullmatch(pattern, opcode):
            kind = opcode.split(".")[-1]
            return Instruction(text, guard, "compute", [function, result or kind, kind, *operands])
    for pattern, method in METHODS.items():
        if match := re.fullmatch(pattern, opcode):
            return Instruction(text, guard, method, [*match.groups(), *operands])
    raise Fault(f"unknown instruction: {text}")


def parse(text):
    """Returns the kernels by name."""
    kernels = {}
    entry = rf"\.entry (\w+)\(([^)]*)\)\s+\.maxntid {THREADS}\s+\{{(.*?)\n\}}"
    for name, parameters, body in re.findall(entry, text, re.S):
        kernel = kernels[name] = Kernel(re.findall(r"(\w+),?\n", parameters), [], {}, [])
        body = re.sub(r"\{ (\.reg .*;) \}", r"\1", body)
        for statement in re.findall(r"\S[^;:]*[;:]", body):
            words = " ".join(statement[:-1].split())
            if statement.endswith(":"):
                kernel.labels[words] = len(kernel.code)
            elif array := re.fullmatch(r"\.shared \.align (\d+) \.b8 (\w+)\[(\d+)\]", words):
                kernel.arrays.append((array[2], int(array[3]), int(array[1])))
            elif not words.startswith((".reg ", ".pragma ")):
                kernel.code.append(decode(words))
    return kernels


def launch(kernel, memory, blocks, *values):
    """Only the end of a launch orders global memory: no kernel's threads talk through it."""
    with np.errstate(all="ignore"):
        for number in range(blocks):
            Block(kernel, memory, number, blocks, values).run()
    memory.synchronize()


class Block:
    def __init__(self, kernel, memory, number, blocks, values):
        self.kernel = kernel
        self.spaces = {"global": memory, "shared": Memory(SHARED)}
        self.ids = number * THREADS + np.arange(THREADS)
        self.fragments = {}
        self.registers = {"%tid.x": np.arange(THREADS, dtype=np.uint32)}
        for name, value in {"%ctaid.x": number, "%nctaid.x": blocks}.items():
            self.registers[name] = np.full(THREADS, value, np.uint32)
        for name, value in zip(kernel.parameters, values, strict=True):
            self.registers[name] = np.full(THREADS, value, np.uint64)
        for name, size, alignment in kernel.arrays:
            address = self.spaces["shared"].allocate(size, alignment)
            self.registers[name] = np.full(THREADS, address, np.uint64)

    def run(self):
        code = self.kernel.code
        self.waiting = {0: np.arange(THREADS)}  # the threads at each instruction
        for _ in range(MOST_STEPS):
            if not self.waiting:
                return
            place = min(self.waiting, key=lambda at: (PATIENCE.get(code[at].method, 0), at))
            self.active, self.next = self.waiting.pop(place), place + 1
            text, guard, method, arguments = code[place]
            try:
                if guard:
                    holds = self.read(guard, "pred")
                    self.send(self.active[~holds], self.next)
                    self.active = self.active[holds]
                if self.active.size:
                    getattr(self, method)(*arguments)
                    self.send(self.active, self.next)
            except Fault as fault:
                raise Fault(f"{fault}: {text}") from None
        raise Fault("the kernel does not end")

    def send(self, threads, place):
        if threads.size and place is not None:
            there = self.waiting.get(place)
            self.waiting[place] = threads if there is None else np.union1d(there, threads)

    def read(self, name, kind):
        dtype = TYPES[kind]
        if name in self.registers:
            return self.registers[name][self.active].view(dtype)
        require(re.fullmatch(r"0f[0-9A-F]{8}|-?[1-9]\d*|0", name), f"{name} has no value")
        bits = int(name[2:], 16) if name.startswith("0f") else int(name) % 256**dtype.itemsize
        return np.full(self.active.size, bits, f"u{dtype.itemsize}").view(dtype)

    def write(self, name, values):
        if name not in self.registers:
            self.registers[name] = np.full(THREADS, -12345).astype(values.dtype)  # undefined
        self.registers[name].view(values.dtype)[self.active] = values

    def address(self, operand):
        base, _, offset = operand.partition("+")
        return self.read(base, "u64") + np.uint64(int(offset or 0) % 2**64)

    def compute(self, function, result, kind, target, *sources):
        values = function(*(self.read(source, kind) for source in sources))
        self.write(target, values.astype(TYPES[result]))

    def unpack(self, targets, source):
        low, high = targets
        self.write(low, self.read(source, "u64").astype(np.uint32))
        self.write(high, (self.read(source, "u64") >> 32).astype(np.uint32))

    def load(self, space, kind, targets, address):
        targets, who = listed(targets), self.ids[self.active]
        rows = self.spaces[space].load(self.address(address), TYPES[kind], len(targets), who)
        for target, values in zip(targets, rows.T, strict=True):
            self.write(target, values)

    def store(self, space, kind, address, sources):
        rows = np.column_stack([self.read(source, kind) for source in listed(sources)])
        self.spaces[space].store(self.address(address), rows, self.ids[self.active])

    def atomic(self, operation, target, address, source):
        function = {"add": np.add, "min": np.minimum}[operation]
        self.spaces["global"].update(self.address(address), function, self.read(source, "u64"))
        self.registers.pop(target, None)  # the old value depends on the threads' order

    def branch(self, label):
        self.next = self.kernel.labels[label]

    def leave(self):
        self.next = None

    def barrier(self, number):
        require(self.active.size == THREADS, "not all threads reach the barrier")
        self.spaces["shared"].synchronize()

    def each_warp(self):
        """Yields an id unlike the block's threads', as any lane may touch any of the matrix."""
        threads = self.active
        require(np.bincount(threads // WARP) % WARP == 0, "not all of the warp is here")
        for warp in threads.reshape(-1, WARP):
            self.active = warp
            yield self.ids[warp[0]] + THREADS
        self.active = threads

    def pieces(self, address, stride, kind):
        """The shared addresses of a matrix, in pieces of 32 bytes. That is the size of a fragment,
        to which the ISA wants every row aligned."""
        address, stride = self.address(address), self.read(stride, "u32")
        require((address == address[0]) & (stride == stride[0]), "the warp's operands differ")
        require(stride >= SIDE, "the stride is shorter than a row")
        size = TYPES[kind].itemsize
        rows = int(address[0]) - WINDOW + np.arange(SIDE) * int(stride[0]) * size
        return (rows[:, None] + np.arange(0, SIDE * size, 32)).ravel()

    def write_fragment(self, role, names, matrix):
        """The layout is unspecified, so the registers get random bits that stand for the matrix."""
        bits = random.randbytes(8 * WARP * 4)
        self.fragments[role, bits] = matrix.reshape(SIDE, SIDE)
        for name, values in zip(
            names, np.frombuffer(bits, np.uint32).reshape(8, WARP), strict=True
        ):
            self.write(name, values)

    def read_fragment(self, role, names):
        values = np.array([self.read(name, "f32") for name in names])
        if role == "sum" and (values == values[0, 0]).all():  # the same in any layout
            return np.full((SIDE, SIDE), values[0, 0])
        require((role, values.tobytes()) in self.fragments, f"no fragment of {role}")
        return self.fragments[role, values.tobytes()]

    def wmma_load(self, role, targets, address, stride):
        for who in self.each_warp():
            matrix = self.spaces["shared"].load(self.pieces(address, stride, "f16"), "f2", 16, who)
            self.write_fragment(role, targets, matrix.astype(float))

    def wmma_multiply(self, targets, a, b, c):
        """The ISA leaves the order and the rounding of the sums open."""
        for _ in self.each_warp():
            product = self.read_fragment("a", a) @ self.read_fragment("b", b)
            self.write_fragment("sum", targets, np.float32(product + self.read_fragment("sum", c)))

    def wmma_store(self, address, sources, stride):
        for who in self.each_warp():
            rows = self.read_fragment("sum", sources).reshape(-1, 8)
            self.spaces["shared"].store(self.pieces(address, stride, "f32"), rows, who)


def listed(operand):
    return operand if isinstance(operand, list) else [operand]
