"""The nodes still to be visited: a stack for depth-first growth, and a heap for best-first growth."""

from typing import NamedTuple

from tanoak._engine.growth.state import GeneralWorkspace
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._utils.arrays import Floats

RECORD_SIZE = 8


class NodeWorkItem(NamedTuple):
    """A node that has rows but no split or value yet."""

    node: int
    start: int  #: The offset of its rows in the in-bag sample.
    depth: int
    seed: int
    feature: int  #: The feature of an unfinished multiway split, or of a split found earlier; or NONE.
    lower: float
    upper: float
    priority: float


@jit_inline
def write_work_item(records: Floats, index: int, item: NodeWorkItem) -> None:
    """Write a record."""
    record = records[index * RECORD_SIZE :]
    record[0], record[1], record[2], record[3], record[4], record[5], record[6], record[7] = item


@jit_inline
def read_work_item(records: Floats, index: int) -> NodeWorkItem:
    """Read a record."""
    record = records[index * RECORD_SIZE :]
    node, start, depth, seed = int(record[0]), int(record[1]), int(record[2]), int(record[3])
    return NodeWorkItem(node, start, depth, seed, int(record[4]), record[5], record[6], record[7])


@jit_function
def push_heap(general: GeneralWorkspace, item: NodeWorkItem) -> None:
    """Add a node to the heap."""
    index = general.heap_size
    general.heap_size += 1
    while index and read_work_item(general.heap, index - 1 >> 1).priority < item.priority:
        write_work_item(general.heap, index, read_work_item(general.heap, index - 1 >> 1))
        index = index - 1 >> 1
    write_work_item(general.heap, index, item)


@jit_function
def pop_heap(general: GeneralWorkspace) -> NodeWorkItem:
    """Take the node of highest priority from the heap."""
    general.heap_size -= 1
    heap, size, index = general.heap, general.heap_size, 0
    first, last = read_work_item(heap, 0), read_work_item(heap, size)
    while 2 * index + 1 < size:
        child = 2 * index + 1
        child += (
            child + 1 < size
            and read_work_item(heap, child + 1).priority > read_work_item(heap, child).priority
        )
        if read_work_item(heap, child).priority <= last.priority:
            break
        write_work_item(heap, index, read_work_item(heap, child))
        index = child
    write_work_item(heap, index, last)
    return first
