"""NCCL within one process, where each rank calls from a thread of its own."""

import ctypes
import itertools
import threading
from collections import Counter

import numpy as np

from tests.software_gpu.libraries import calls
from tests.software_gpu.libraries.calls import entry, objects, require, support
from tests.software_gpu.libraries.memory import DTYPES, array, put, store
from tests.software_gpu.process import driver

_ids = itertools.count(1)
_groups = {}
_TYPES = {**DTYPES, "ncclInt32": np.int32, "ncclInt": np.int32, "ncclInt64": np.int64}
# For each thread. A threading.local would be lost between the calls of a thread that C started.
_open_groups = Counter()

calls.gives_an_error_text("ncclGetErrorString")
calls.destroys("ncclCommDestroy ncclCommAbort")


@entry("ncclGroupStart")
def start_group(call):
    _open_groups[threading.get_ident()] += 1


@entry("ncclGroupEnd")
def end_group(call):
    support(_open_groups[threading.get_ident()], "a group that this thread started")
    _open_groups[threading.get_ident()] -= 1


@entry("ncclGetUniqueId")
def new_id(call):
    put(call.uniqueId, [next(_ids), *[0] * 31])


@entry("ncclCommInitRank")
def join(call):
    require(0 <= call.rank < call.nranks, "a rank below the number of ranks")
    empty = {"meeting": threading.Barrier(call.nranks, timeout=60), "offers": {}, "cards": {}}
    group, card = _groups.setdefault(call.commId, empty), driver().current_card()
    support(group["meeting"].parties == call.nranks, "the same number of ranks from each rank")
    support(call.rank not in group["cards"], "each rank once")
    support(card not in group["cards"].values(), "a card of its own for each rank")
    group["cards"][call.rank] = card
    calls.new(call.comm, rank=call.rank, **group)


@entry("ncclCommGetAsyncError")
def no_error(call):
    put(call.asyncError, 0)


def _offers(call, count):
    """What each rank sends, in their order."""
    member = objects[call.comm]
    on_its_card = driver().card_of(ctypes.c_void_p(call.stream)) == member["card"]
    require(on_its_card, "a stream of the communicator's card")
    values = array(call.sendbuff, count, _TYPES[call.datatype]).copy()
    member["offers"][member["rank"]] = (call.function, count, call.datatype), values
    member["meeting"].wait()
    asked, offers = zip(*(offer for _, offer in sorted(member["offers"].items())), strict=True)
    member["meeting"].wait()
    support(len(set(asked)) == 1, "the same call, count and type from each rank")
    return offers


@entry("ncclAllReduce")
def all_reduce(call):
    assert call.op == "ncclSum", call.op
    total = sum(_offers(call, call.count))
    store(call.function, array(call.recvbuff, call.count, total.dtype), total)


@entry("ncclAllGather")
def all_gather(call):
    whole = np.concatenate(_offers(call, call.sendcount))
    store(call.function, array(call.recvbuff, whole.size, whole.dtype), whole)
