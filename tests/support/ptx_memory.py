"""Memory for the PTX interpreter, which refuses every access whose outcome is undefined."""

import numpy as np

SPACING = 1 << 32  # between allocations, so that no overrun lands in the next one
NOBODY, SEVERAL, ATOMICS = -1, -2, -3  # who has used a byte, where it is not one thread or warp


class Fault(Exception):
    pass


def require(condition, complaint):
    if not (condition.all() if isinstance(condition, np.ndarray) else condition):
        raise Fault(complaint)


def mark(users, places, who):
    before = users[places]
    users[places] = who
    users[places[(users[places] != who) | ((before != NOBODY) & (before != who))]] = SEVERAL


class Allocation:
    def __init__(self, start, size):
        self.start = start
        self.bytes = np.zeros(size, np.uint8)
        self.is_written = np.zeros(size, bool)
        self.readers, self.writers = np.full((2, size), NOBODY)


class Memory:
    """A state space. An access has an address for each thread, all in one allocation."""

    def __init__(self, start=1 << 44):
        self.start = start
        self.allocations = {}

    def allocate(self, size, alignment=256):
        """The address is aligned as promised, and no better. The default is cuMemAlloc's."""
        start = self.start + len(self.allocations) * SPACING + alignment
        self.allocations[start // SPACING] = Allocation(start, size)
        return start

    def synchronize(self):
        """What has been done so far cannot race with what follows."""
        for allocation in self.allocations.values():
            allocation.readers[:] = allocation.writers[:] = NOBODY

    def access(self, addresses, size, who, *, reads=False, writes=False):
        """Returns the allocation's bytes, and for each address a row of places in them."""
        allocation = self.allocations.get(int(addresses[0]) // SPACING)
        require(allocation, "access outside an allocation")
        offsets = addresses.astype(np.int64) - allocation.start
        is_inside = (offsets >= 0) & (offsets + size <= allocation.bytes.size)
        require(is_inside, "access outside an allocation")
        require(addresses % size == 0, "misaligned access")

        places, who = offsets[:, None] + np.arange(size), np.reshape(who, (-1, 1))
        mark(allocation.writers if writes else allocation.readers, places, who)
        for users in [allocation.writers, allocation.readers] if writes else [allocation.writers]:
            seen = users[places]
            require((seen == NOBODY) | (seen == who), "race between threads")
        if reads:
            require(allocation.is_written[places], "read of memory never written")
        if writes:
            allocation.is_written[places] = True
        return allocation.bytes, places

    def load(self, addresses, dtype, count, who):
        """Returns a row of `count` values for each address, which must be aligned to the row."""
        data, places = self.access(addresses, np.dtype(dtype).itemsize * count, who, reads=True)
        return data[places].view(dtype)

    def store(self, addresses, rows, who):
        data, places = self.access(addresses, rows[0].nbytes, who, writes=True)
        data[places] = rows.view(np.uint8)

    def update(self, addresses, function, words):
        data, places = self.access(addresses, 8, ATOMICS, reads=True, writes=True)
        function.at(data.view(np.uint64), places[:, 0] // 8, words)

    def put(self, values):
        """Copies an array from the host to a new allocation."""
        address = self.allocate(values.nbytes)
        allocation = self.allocations[address // SPACING]
        allocation.bytes[:] = np.frombuffer(values.tobytes(), np.uint8)
        allocation.is_written[:] = True
        return address

    def get(self, address, dtype):
        """Copies a whole allocation to the host."""
        allocation = self.allocations[address // SPACING]
        require(allocation.is_written, "read of memory never written")
        return allocation.bytes.view(dtype).copy()
