"""Generated C against torch. Each example puts a whole family of operations in one program."""

import shutil
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from math import inf, nan
from pathlib import Path

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from rltrack.engines.cpu import lowering
from rltrack.engines.cpu.products import REDUCTIONS
from rltrack.engines.cpu.program import Program
from rltrack.engines.tape import TracingError, record
from rltrack.system import compiler

aten = torch.ops.aten
SPECIAL = [nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 1e-6, -30.0, 30.0, 100.0, -200.0]
LENGTHS = [1, 2, 3, 7, 16, 17, 33, 70]


def run(function, *tensors):
    """The outputs, and the program. It is recorded on other values than it runs on."""
    examples = [torch.ones_like(tensor) for tensor in tensors]
    tape = record(lambda: function(*examples), examples)
    program = Program(tape)
    outputs = [torch.empty(view.shape, dtype=view.dtype) for view in tape.outputs]
    program.bind([*tensors, *outputs])()
    return outputs, program


def check(operations, *operands, in_torch=(), tolerance=2e-5):
    """An operand is a tensor and the view of it that each of the named `operations` gets."""

    def apply(*tensors):
        views = [view(tensor) for tensor, (_, view) in zip(tensors, operands, strict=True)]
        return [operation(*views) for operation in operations.values()]

    ours, theirs = ([tensor.clone() for tensor, _ in operands] for _ in range(2))
    outputs, program = run(apply, *ours)
    got, wanted = (
        dict(zip(operations, results, strict=True)) | dict(enumerate(tensors))
        for results, tensors in ((outputs, ours), (apply(*theirs), theirs))
    )
    torch.testing.assert_close(got, wanted, equal_nan=True, rtol=tolerance, atol=tolerance)
    assert set(program.in_torch) == set(in_torch)


def operand(rng, shape, dtype=torch.float32, special=0.0):
    """Of this shape, with its axes in any order in memory, and perhaps with gaps."""
    order, step = rng.sample(range(len(shape)), len(shape)), rng.choice([1, 1, 1, 2])
    seeded = {"generator": torch.Generator().manual_seed(rng.getrandbits(32))}
    stored = [shape[axis] * step for axis in order]
    values = 2 * torch.randn(stored, **seeded)
    odd = torch.tensor(SPECIAL)[torch.randint(len(SPECIAL), stored, **seeded)]
    values = torch.where(torch.rand(stored, **seeded) < special, odd, values).to(dtype)
    gaps = (slice(step - 1, None, step),) * len(shape)
    return values, lambda tensor: tensor[gaps].permute([order.index(n) for n in sorted(order)])


def broadcasting(rng, dtypes, special=0.0):
    shape = [rng.choice(LENGTHS), rng.choice([1, 5, 19])]
    shapes = [shape, *rng.choices([shape, shape[1:], [shape[0], 1], []], k=2)]
    return [operand(rng, one, dtype, special) for one, dtype in zip(shapes, dtypes, strict=True)]


def for_examples(count):
    """Each is a compile, so there are few. Hypothesis would spend them on the simplest inputs."""
    few = settings(max_examples=count, phases=[Phase.generate])
    return lambda test: few(given(rng=st.randoms(use_true_random=True))(test))


def unary(*functions):
    return {f"{function}": lambda a, *_, f=function: f(a) for function in functions}


def binary(*functions):
    return {f"{function}": lambda a, b, *_, f=function: f(a, b) for function in functions}


ANY_TYPE = {
    **unary(torch.neg, torch.abs, torch.relu, torch.clone, torch.isnan, torch.isfinite),
    **unary(torch.zeros_like, torch.ones_like, torch.Tensor.bool, torch.Tensor.double),
    **binary(torch.add, torch.sub, torch.rsub, torch.mul, torch.maximum, torch.minimum),
    **binary(torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge),
    **binary(torch.logical_and, torch.logical_or, torch.logical_xor),
    "sign": lambda a, b, c: a.masked_fill(a != a, 0).sign() + b.masked_fill(b != b, 0).sgn(),
    "not": lambda a, b, c: ~(a > 0) & (b > 0) | (c > 0) ^ a.logical_not(),
    "scalars": lambda a, b, c: torch.add(3 - a, b, alpha=2) * -1.5 + (c > 0.5),
    "clamp": lambda a, b, c: a.clamp(b, c) + a.clamp(-1, 1) + a.clamp(min=0),
    "where": lambda a, b, c: torch.where(a > 0, b, c) + torch.where(b < 1, a, -inf),
    "fills": lambda a, b, c: a.new_ones(3) + a.new_zeros(3) + a.new_full([3], 4),
    "more fills": lambda a, b, c: torch.full_like(a, 2) + a.clone().fill_(3) + a.clone().zero_(),
    "made, then changed": lambda a, b, c: sum(
        made.add_(a)
        for made in (torch.zeros(a.shape), torch.ones(a.shape), torch.full(a.shape, 2.0))
    ),
    "threshold_backward": lambda a, b, c: aten.threshold_backward(a, b, 0),
}
FLOATING = {
    **unary(torch.exp, torch.tanh, torch.sigmoid, torch.sqrt, torch.rsqrt, torch.reciprocal),
    **unary(torch.log, torch.log1p, torch.expm1, torch.sin, torch.cos, torch.atanh, torch.square),
    **unary(torch.floor, torch.ceil, F.leaky_relu, F.elu, F.softplus, F.silu, F.hardtanh),
    **binary(torch.div, torch.pow, aten.tanh_backward, aten.sigmoid_backward),
    "powers": lambda a, b, c: a**3 + a**1 + a.abs() ** 1.5,
    "lerp": lambda a, b, c: a.tanh().lerp(b.tanh(), c.sigmoid()) + a.tanh().lerp(b.tanh(), 0.7),
    "leaky_relu_backward": lambda a, b, c: aten.leaky_relu_backward(a, b, 0.1, False),
    "elu_backward": lambda a, b, c: aten.elu_backward(a, 2, 3, 1, False, b.tanh().nan_to_num()),
    "softplus_backward": lambda a, b, c: aten.softplus_backward(a, b.clamp(-50, 50), 1, 20),
}
INTEGER = {
    "floor_divide": lambda a, b, c: a // (2 * b + 1) + a.div(-3, rounding_mode="floor"),
    "remainder": lambda a, b, c: a % (2 * b + 1),
    "true division": lambda a, b, c: a / b,
}


def check_elementwise(rng):
    kind = rng.choice([torch.float32, torch.float32, torch.float64])
    operands = broadcasting(rng, [kind] * 3, special=0.3)
    check(ANY_TYPE | FLOATING, *operands, in_torch=["nan_to_num"])


def check_products(rng):
    operands, operations = [], {}
    for n in range(6):
        rows, inner, columns = (rng.choice(LENGTHS) + n % 3 * 15 for _ in range(3))
        operands += [operand(rng, shape) for shape in ([rows, inner], [inner, columns])]
        operations[f"{rows, inner, columns, n}"] = lambda *all, n=n: all[2 * n] @ all[2 * n + 1]
    check(operations, *operands, tolerance=2e-4)


@for_examples(2)
def test_elementwise_operations_on_floats(rng):
    check_elementwise(rng)


@for_examples(3)
def test_elementwise_operations_on_integers_and_mixed_types(rng):
    kinds = [rng.choice([torch.int64, torch.int32]) for _ in range(2)]
    check(ANY_TYPE | INTEGER, *broadcasting(rng, [*kinds, torch.float32]))


def test_every_formula_is_tested():
    floats, integers = torch.ones(2), torch.ones(2, dtype=torch.int64)
    names = set()
    for family, x in ((ANY_TYPE | FLOATING, floats), (INTEGER, integers)):
        tape = record(lambda: [one(x, x, x) for one in family.values()], [x])  # noqa: B023
        names |= {operation.name for operation in tape.operations}
    tables = [lowering.COMPARISONS, lowering.ANY_TYPE, lowering.BOOLEAN, lowering.INTEGER]
    tables += [lowering.FLOATING, lowering.LIBRARY]
    assert not set().union(*tables) - names


@for_examples(3)
def test_products(rng):
    check_products(rng)


@for_examples(3)
def test_reductions(rng):
    shape = [rng.choice(LENGTHS), 3, rng.choice(LENGTHS)]
    operations = {"whole": lambda a: a.sum() + a.mean() + a.max() + a.min() + a.norm()}
    for dim in (0, -1, (0, 1)):
        for name in (*REDUCTIONS, "mean"):
            operations[f"{name} {dim}"] = partial(getattr(torch, name), dim=dim)
        operations[f"std {dim}"] = lambda a, dim=dim: a.std(dim, correction=0, keepdim=True)
    for dim in (0, 2):
        for name in ("argmax", "argmin", "softmax", "log_softmax"):
            operations[f"{name} {dim}"] = partial(getattr(torch, name), dim=dim)
        operations[f"ties {dim}"] = lambda a, dim=dim: (a > 0).long().max(dim).indices
        operations[f"count {dim}"] = lambda a, dim=dim: (a > 0).sum(dim) + a.min(dim).indices
    check(operations, operand(rng, shape, special=0.01), tolerance=2e-4)


@for_examples(3)
def test_gradients_of_layers_and_of_joining_and_cutting(rng):
    rows, columns = rng.choice(LENGTHS), rng.choice(LENGTHS) + 4
    index = torch.arange(rows)[:, None] % columns

    def gradient(function):
        def of(a, b):
            a, b = (one.detach().requires_grad_() for one in (a, b))
            value = function(a, b)
            parts = torch.autograd.grad(value.sin().sum(), [a, b], materialize_grads=True)
            return torch.cat([part.flatten() for part in (value.detach(), *parts)])

        return of

    functions = {
        "layer_norm": lambda a, b: F.layer_norm(a, [columns], b, b * 2),
        "softmax": lambda a, b: a.softmax(1) + a.log_softmax(0),
        "join": lambda a, b: torch.stack([a[0], b], 1)[1::2],
        "pad": lambda a, b: F.pad(a[0].detach(), (2, 1), value=3.0) * b[0],
        "vectors": lambda a, b: (a @ b + b @ b) / columns,
        "batches": lambda a, b: a[None, :2].expand(2, -1, -1) @ b.expand(2, 3, -1).mT / columns,
        "gather": lambda a, b: a.gather(1, index),
    }
    operands = (operand(rng, shape) for shape in ([rows, columns], [columns]))
    operations = {name: gradient(function) for name, function in functions.items()}
    check(operations, *operands, in_torch=["scatter_add"], tolerance=5e-4)


CHANGES = [
    lambda a, b: a.add_(b),
    lambda a, b: b.mul_(a.T.clone()),
    lambda a, b: a[1:].copy_(a[:-1] + 1),
    lambda a, b: a.copy_(a.T * 0.5),
    lambda a, b: b.sub_(b[0].clone()),
    lambda a, b: a[0, 0].add_(b.mean()),
    lambda a, b: b.lerp_(a, a[0, 0].sigmoid()),
    lambda a, b: a.copy_(b.cumsum(0) / 9),
    lambda a, b: b.copy_((a @ b).tanh()),
    lambda a, b: b.mul_(torch.tensor(1.0).add_(a[1, 1].tanh())),
]


@for_examples(5)
def test_changes_in_place_keep_their_order(rng):
    changes = [*rng.sample(CHANGES, len(CHANGES)), *rng.sample(CHANGES, len(CHANGES))]
    operations = {f"{n}": lambda a, b, f=f: f(a, b) * 2 for n, f in enumerate(changes)}
    operands = (operand(rng, [9, 9]) for _ in range(2))
    check(operations, *operands, in_torch=["cumsum"], tolerance=1e-3)


def test_exp_and_tanh_are_within_a_few_roundings():
    small = torch.logspace(-30, 0, 1000)
    x = torch.cat([torch.linspace(-110, 110, 100_001), small, -small])
    got, _ = run(lambda x: [x.exp(), x.tanh()], x)
    wanted = [x.double().exp().float(), x.double().tanh().float()]
    torch.testing.assert_close(got, wanted, rtol=4e-7, atol=torch.finfo().tiny)


def test_what_c_lacks_runs_in_torch_between_segments():
    operations = {
        "convolution": lambda a: F.conv2d(a[None] * 2, a[None, None, :3, :3]).relu(),
        "wide": lambda a: a[:1] @ (a[:, :1] / 40).expand(-1, 110_000),
        "two results": lambda a: sum((a + 1).topk(3)),
        "half": lambda a: a.half().float() + 1,
        "empty": lambda a: a[:0].sum(0) + 1,
    }
    values = torch.randn(40, 40, generator=torch.Generator().manual_seed(0))
    left = ["convolution", "mm", "topk", "_to_copy", "sum"]
    check(operations, (values, lambda a: a), in_torch=left)


@pytest.mark.parametrize("index", [3, -1, 2**40])
def test_an_index_from_data_is_checked(index):
    with pytest.raises(IndexError, match="out of range"):
        run(lambda a, at: [a.gather(0, at)], torch.zeros(3), torch.tensor([0, index]))


def test_dividing_an_integer_by_zero_raises():
    with pytest.raises(ZeroDivisionError):
        run(lambda a, b: [a // b], torch.tensor(1), torch.tensor(0))


def test_a_tensor_of_another_layout_is_refused():
    x = torch.ones(2, 3)
    program = Program(record(lambda: [x + 1], [x]))
    for other in (torch.ones(2, 2), torch.ones(3, 2).T, x.double()):
        with pytest.raises(ValueError, match="that was traced"):
            program.bind([other, x])


def test_a_shape_that_depends_on_values_is_refused():
    with pytest.raises(TracingError, match="a shape depends on values"):
        run(lambda a: [a[a > 0]], torch.ones(3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "capability"),
    [("g++", "AVX2"), ("gcc", "DEFAULT"), ("clang", None), ("clang++", "DEFAULT"), ("zig", None)],
)
def test_other_compilers_and_processors(command, capability, monkeypatch):
    own = torch.backends.cpu.get_cpu_capability()
    if capability == "AVX2" and not own.startswith("AVX"):
        pytest.skip("needs AVX2")
    if not (find_spec("ziglang") if command == "zig" else shutil.which(command)):
        pytest.skip(f"needs {command}")
    if command == "zig":
        monkeypatch.delenv("CXX", raising=False)
        monkeypatch.setattr(shutil, "which", lambda _: None)
    else:
        monkeypatch.setenv("CXX", command)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability or own)
    assert command in " ".join(compiler.find_compiler())

    @for_examples(2)
    def agrees(rng):
        check_elementwise(rng)
        check_products(rng)

    agrees()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "capability", "start"),
    [
        ("aarch64-linux-gnu", "DEFAULT", b"\x7fELF"),
        ("aarch64-macos", "DEFAULT", b"\xcf\xfa\xed\xfe"),
        ("x86_64-windows-gnu", "AVX2", b"\x64\x86"),
    ],
)
def test_the_code_compiles_for_other_platforms(platform, capability, start, monkeypatch, tmp_path):
    def everything(a, b, c):
        formulas = [formula(a, b, c) for formula in (ANY_TYPE | FLOATING).values()]
        return [*formulas, a @ b.T, (a.T @ b).softmax(1), a.argmax(1) // 3]

    def build(source, command, target, announce):
        arguments = compiler.command_for([*command, "-target", platform], target)
        output = tmp_path / "code.o"
        arguments += ["-c", "-x", "c", "-", "-o", str(output)]  # linking would build a libc
        subprocess.run(arguments, input=source.encode(), check=True)
        built.append(output.read_bytes())

    pytest.importorskip("ziglang")
    monkeypatch.setattr(compiler, "find_compiler", lambda: [sys.executable, "-m", "ziglang", "cc"])
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(compiler, "build", build)
    built, operands = [], [torch.ones(200, 170) for _ in range(3)]
    Program(record(lambda: everything(*operands), operands))
    for file in Path(compiler.__file__).parents[1].rglob("*.c"):
        build(file.read_text("utf-8"), compiler.find_compiler(), compiler.find_target(), None)
    assert len(built) > 2
    assert all(code.startswith(start) for code in built)


def test_a_sum_of_products_sees_changes_made_in_between():
    def changed(what):
        def total(a, b):
            factor = a.clone()
            product = factor * b
            (factor if what == "factor" else product).add_(1)
            return product.sum(-1)

        return total

    operations = {what: changed(what) for what in ("factor", "product")}
    operations["plain"] = lambda a, b: (a * b).sum(-1) + (a * a).sum(0)[0] + (a * b).amax(-1)
    check(operations, *((torch.randn(3, 32), lambda one: one) for _ in range(2)))


def test_tiny_numbers_count_as_zero_only_inside_a_program():
    [product], _ = run(lambda x: [x * 1e-10], torch.tensor([1e-30]))
    assert product.item() in (0, pytest.approx(1e-40, rel=1e-3, abs=0))  # as the processor has it
    assert (torch.tensor(1e-30) * 1e-10).item() > 0
