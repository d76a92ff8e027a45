"""The translator and the scheduler against NumPy. Each kernel is also assembled by ptxas."""

import ctypes
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from tests.software_gpu.machine import Card
from tests.software_gpu.ptx.instructions import translate

BLOCKS, THREADS = 2, 64
# Thread i has a[i], b[i] and c[i] in %a, %b and %c, and leaves its result in %d.
KERNEL = """
.version 7.8
.target sm_90
.address_size 64
.const .align 4 .b8 table[8] = {{7, 0, 0, 0, 9, 1}};
.func (.param .b32 twice) doubled(.param .b32 x) {{
    .reg .b32 %x; ld.param.b32 %x, [x]; add.s32 %x, %x, %x; st.param.b32 [twice+0], %x; ret;
}}
.visible .entry test(.param .u64 pa, .param .u64 pb, .param .u64 pc, .param .u64 pd) {{
    .reg .b{source} %a, %b, %c; .reg .b{target} %d; .reg .pred %p, %q;
    .reg .b32 %i, %r<3>; .reg .b64 %at, %w; .reg .b16 %h<2>;
    .shared .align 16 .b8 tile[256];
    mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %i, %tid.x; mad.lo.u32 %i, %r0, %r1, %i;
    ld.param.u64 %at, [pa]; mad.wide.u32 %at, %i, {source_bytes}, %at;
    ld.global.b{source} %a, [%at];
    ld.param.u64 %at, [pb]; mad.wide.u32 %at, %i, {source_bytes}, %at;
    ld.global.b{source} %b, [%at];
    ld.param.u64 %at, [pc]; mad.wide.u32 %at, %i, {source_bytes}, %at;
    ld.global.b{source} %c, [%at];
    {body}
    ld.param.u64 %at, [pd]; mad.wide.u32 %at, %i, {target_bytes}, %at;
    st.global.b{target} [%at], %d;
    ret;
}}
"""
TYPES = {"bf16": ml_dtypes.bfloat16, "f16": "f2", "f32": "f4", "f64": "f8"}
TYPES |= {"s16": "i2", "s32": "i4", "s64": "i8", "u32": "u4", "u64": "u8"}


@pytest.fixture
def launch(software_gpu, software_gpu_folder):
    software_gpu(Card(capability="9.0"))
    cuda = ctypes.CDLL(str(software_gpu_folder / "driver/libcuda.so.1"))
    context = ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    cuda.cuCtxSetCurrent(context)

    def run(body, inputs, dtype):
        output = np.zeros(BLOCKS * THREADS, dtype)
        sizes = {"source": inputs.itemsize, "target": output.itemsize}
        widths = {name: 8 * size for name, size in sizes.items()}
        text = KERNEL.format(body=body, **widths, **{f"{n}_bytes": s for n, s in sizes.items()})
        module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
        assert cuda.cuModuleLoadData(ctypes.byref(module), text.encode()) == 0
        cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"test")
        addresses = [ctypes.c_void_p(each.ctypes.data) for each in (*inputs, output)]
        arguments = (ctypes.c_void_p * 4)(*map(ctypes.addressof, addresses))
        assert (
            cuda.cuLaunchKernel(kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, None, arguments, None) == 0
        )
        return output

    return run


def draw(kind):
    rng, dtype = np.random.RandomState(0), np.dtype(TYPES[kind])
    if "f" in kind:
        values = (3 * rng.normal(size=(3, BLOCKS * THREADS))).astype(dtype)
        values[0, 0] = values[1, 1] = np.nan
        return values
    return np.frombuffer(rng.bytes(3 * BLOCKS * THREADS * dtype.itemsize), dtype).reshape(3, -1)


def big(values):
    return values.astype(object)


def rounded_down(exact):
    nearest = exact.astype("f4")
    return np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def by_warp(values):
    return values.reshape(-1, 32)


def each_lane(per_warp):
    return np.repeat(per_warp, 32)


LANE = np.arange(BLOCKS * THREADS) % 32
INDEX = np.arange(BLOCKS * THREADS)
PICK = "selp.b32 %d, 1, 0, %p;"
# The input's type, the result's, the instructions, and NumPy's answer.
CASES = [
    ("s32", "s32", "sub.s32 %d, %a, %b;", lambda a, b, c: a - b),
    ("s32", "s32", "mad.lo.s32 %d, %a, %b, %c;", lambda a, b, c: a * b + c),
    ("s32", "s32", "mul.hi.s32 %d, %a, %b;", lambda a, b, c: big(a) * big(b) >> 32),
    ("u64", "u64", "mul.hi.u64 %d, %a, %b;", lambda a, b, c: big(a) * big(b) >> 64),
    ("s32", "s64", "mul.wide.s32 %d, %a, %b;", lambda a, b, c: big(a) * big(b)),
    ("s16", "s16", "mul.lo.s16 %d, %a, %b;", lambda a, b, c: a * b),
    ("s32", "s32", "div.s32 %d, %a, 1000;", lambda a, b, c: np.trunc(a / 1000)),
    ("s32", "s32", "rem.s32 %d, %a, 1000;", lambda a, b, c: np.fmod(a, 1000)),
    ("u32", "u32", "min.u32 %d, %a, %b;", lambda a, b, c: np.minimum(a, b)),
    ("s64", "s64", "abs.s64 %a, %a; neg.s64 %d, %a;", lambda a, b, c: -abs(a)),
    ("u32", "u32", "not.b32 %a, %a; xor.b32 %d, %a, %b;", lambda a, b, c: ~a ^ b),
    (
        "u32",
        "u32",
        "add.cc.u32 %d, %a, %b; addc.u32 %d, %c, 0;",
        lambda a, b, c: c + (a + b < a),
    ),
    (
        "u32",
        "u32",
        "mad.lo.cc.u32 %d, %a, %b, %c; madc.hi.u32 %d, %a, %b, 0;",
        lambda a, b, c: big(a) * big(b) + big(c) >> 32,
    ),
    ("s32", "s32", "shr.s32 %d, %a, %i;", lambda a, b, c: a >> np.minimum(INDEX, 31)),
    ("u32", "u32", "shl.b32 %d, %a, %i;", lambda a, b, c: (big(a) << big(INDEX)) % 2**32),
    ("u32", "u32", "shf.l.wrap.b32 %d, %a, %b, 37;", lambda a, b, c: b << 5 | a >> 27),
    ("s32", "s32", "bfe.s32 %d, %a, 4, 8;", lambda a, b, c: (a >> 4).astype("i1")),
    ("u32", "u32", "bfi.b32 %d, %a, %b, 24, 9;", lambda a, b, c: a << 24 | b & 0xFFFFFF),
    ("u32", "u32", "prmt.b32 %d, %a, %b, 0x5432;", lambda a, b, c: b << 16 | a >> 16),
    ("u64", "u32", "popc.b64 %d, %a;", lambda a, b, c: [x.bit_count() for x in a.tolist()]),
    ("u32", "u32", "clz.b32 %d, %a;", lambda a, b, c: [32 - x.bit_length() for x in a.tolist()]),
    (
        "u32",
        "u32",
        "mov.b32 {%h0, %h1}, %a; mov.b32 %d, {%h1, %h0};",
        lambda a, b, c: a << 16 | a >> 16,
    ),
    ("s32", "u32", f"setp.lt.s32 %p, %a, %b; {PICK}", lambda a, b, c: a < b),
    ("f32", "u32", f"setp.geu.f32 %p, %a, %b; {PICK}", lambda a, b, c: ~(a < b)),
    ("f32", "u32", f"setp.ne.f32 %p, %a, %b; {PICK}", lambda a, b, c: (a < b) | (a > b)),
    ("f32", "f32", "fma.rn.f32 %d, %a, %b, %c;", lambda a, b, c: a.astype("f8") * b + c),
    (
        "f32",
        "f32",
        "fma.rm.f32 %d, %a, %b, %c;",
        lambda a, b, c: rounded_down(a.astype("f8") * b + c),
    ),
    ("f64", "f64", "div.rn.f64 %d, %a, %b;", lambda a, b, c: a / b),
    ("f32", "f32", "max.f32 %d, %a, %b;", lambda a, b, c: np.fmax(a, b)),
    ("f32", "f32", "min.NaN.f32 %d, %a, %b;", lambda a, b, c: np.minimum(a, b)),
    ("f32", "f32", "copysign.f32 %d, %a, %b;", lambda a, b, c: np.copysign(b, a)),
    ("f32", "f32", "abs.f32 %a, %a; sqrt.rn.f32 %d, %a;", lambda a, b, c: np.sqrt(abs(a))),
    ("f32", "f32", "ex2.approx.ftz.f32 %d, %a;", lambda a, b, c: np.exp2(a.astype("f8"))),
    ("f32", "f32", "cvt.rni.f32.f32 %d, %a;", lambda a, b, c: np.rint(a)),
    ("f32", "f32", "cvt.sat.f32.f32 %d, %a;", lambda a, b, c: np.nan_to_num(a).clip(0, 1)),
    ("f32", "u32", "cvt.rzi.u32.f32 %d, %a;", lambda a, b, c: np.nan_to_num(a).clip(0)),
    ("s32", "f32", "cvt.rn.f32.s32 %d, %a;", lambda a, b, c: a),
    ("s32", "s64", "cvt.s64.s32 %d, %a;", lambda a, b, c: a),
    ("f32", "f16", "cvt.rn.f16.f32 %d, %a;", lambda a, b, c: a),
    ("f32", "bf16", "cvt.rn.bf16.f32 %d, %a;", lambda a, b, c: a),
    ("bf16", "bf16", "mul.bf16 %d, %a, %b;", lambda a, b, c: a * b),
    (
        "f16",
        "f16",
        "mov.b32 %r0, {%a, %b}; mov.b32 %r1, {%b, %c}; sub.f16x2 %r0, %r0, %r1;"
        "mov.b32 {%h0, %h1}, %r0; mul.f16 %d, %h0, %h1;",
        lambda a, b, c: (a - b) * (b - c),
    ),
    (
        "u32",
        "u32",
        "mov.u32 %d, 0; AGAIN: add.u32 %d, %d, 3; setp.lt.u32 %p, %d, %i; @%p bra AGAIN;",
        lambda a, b, c: np.maximum(-(-INDEX // 3) * 3, 3),
    ),
    (
        "s32",
        "s32",
        "{ .param .b32 given; .param .b32 back; st.param.b32 [given], %a;"
        " call.uni (back), doubled, (given); ld.param.b32 %d, [back]; }",
        lambda a, b, c: 2 * a,
    ),
    ("u32", "u32", "ld.const.u32 %d, [table+4];", lambda a, b, c: 0 * a + 265),
    (
        "u32",
        "u32",
        "shfl.sync.down.b32 %d, %a, 3, 31, -1;",
        lambda a, b, c: a[np.where(LANE < 29, INDEX + 3, INDEX)],
    ),
    (
        "u32",
        "u32",
        "shfl.sync.up.b32 %d, %a, 3, 0, -1;",
        lambda a, b, c: a[np.where(LANE >= 3, INDEX - 3, INDEX)],
    ),
    ("u32", "u32", "shfl.sync.bfly.b32 %d, %a, 5, 31, -1;", lambda a, b, c: a[INDEX ^ 5]),
    (
        "u32",
        "u32",
        "shfl.sync.idx.b32 %d, %a, 2, 0x181f, -1;",
        lambda a, b, c: a[INDEX // 8 * 8 + 2],
    ),
    (
        "s32",
        "u32",
        "setp.lt.s32 %p, %a, 0; vote.sync.ballot.b32 %d, %p, -1;",
        lambda a, b, c: each_lane(by_warp(a < 0) @ 2 ** np.arange(32)),
    ),
    ("s32", "s32", "redux.sync.max.s32 %d, %a, -1;", lambda a, b, c: each_lane(by_warp(a).max(1))),
    (
        "s32",
        "u32",
        "setp.lt.s32 %p, %a, 0; bar.red.popc.u32 %d, 0, %p;",
        lambda a, b, c: np.repeat((a < 0).reshape(BLOCKS, -1).sum(1), THREADS),
    ),
    (
        "u32",
        "u32",
        "mov.u32 %r0, %tid.x; mov.u32 %r1, tile; mad.lo.u32 %r2, %r0, 4, %r1;"
        "st.shared.u32 [%r2], %a; bar.sync 0; xor.b32 %r0, %r0, 63;"
        "mad.lo.u32 %r2, %r0, 4, %r1; ld.shared.u32 %d, [%r2];",
        lambda a, b, c: a[INDEX ^ 63],
    ),
    (
        "u32",
        "u32",
        "mov.u32 %r0, %tid.x; mov.u32 %r1, tile; mad.lo.u32 %r2, %r0, 4, %r1;"
        "st.shared.u32 [%r2], %a; bar.sync 0; not.b32 %r0, %r0; and.b32 %r0, %r0, 7;"
        "mad.lo.u32 %r2, %r0, 16, %r1; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%d}, [%r2];",
        lambda a, b, c: a[INDEX // THREADS * THREADS + (LANE ^ 28)],
    ),
    (
        "u32",
        "u32",
        "ld.param.u64 %w, [pd]; atom.global.add.u32 %d, [%w+508], 2;",
        lambda a, b, c: 2 * INDEX,
    ),
]


@pytest.mark.parametrize(("source", "target", "body", "answer"), CASES, ids=[c[2] for c in CASES])
def test_an_instruction_gives_numpys_answer(launch, source, target, body, answer):
    inputs = draw(source)

    got = launch(body, inputs, TYPES[target])

    with np.errstate(all="ignore"):
        expected = np.array(answer(*inputs)).astype(got.dtype)
    if "f" in target:
        got, expected = got.astype("f8"), expected.astype("f8")
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("opcode", ["mma.sync.aligned.m8n8k4.f32", "add.relu.f32", "shl.f32.wide"])
def test_an_unknown_instruction_or_modifier_is_refused(opcode):
    with pytest.raises(NotImplementedError, match=opcode):
        translate(opcode, ["%a", "%b", "%c"])


def python(code):
    start = "import ctypes as c; cuda = c.CDLL('libcuda.so.1'); cuda.cuInit(0)\n"
    start += "context = c.c_void_p(); cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0)\n"
    start += "cuda.cuCtxSetCurrent(context)\n"
    return [sys.executable, "-c", start + code]


def test_an_entry_point_that_is_lacking_ends_the_process(software_gpu):
    software_gpu(Card())

    done = subprocess.run(python("cuda.cuArrayDestroy()"), capture_output=True, text=True)

    assert done.returncode < 0 and "cuArrayDestroy is not implemented" in done.stderr


def test_processes_share_a_cards_memory(software_gpu):
    software_gpu(Card(memory_mib=1000, used_mib=0))
    take = "print(cuda.cuMemAlloc_v2(c.byref(c.c_void_p()), c.c_size_t(600 << 20)), flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    with subprocess.Popen(python(f"{take}; input()"), **pipes) as first:
        statuses = [first.stdout.readline(), subprocess.check_output(python(take))]
        first.communicate(b"\n")
    statuses.append(subprocess.check_output(python(take)))

    assert list(map(int, statuses)) == [0, 2, 0], "2 is CUDA_ERROR_OUT_OF_MEMORY"
