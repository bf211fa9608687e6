"""What a program does with a compiled object between its calls. Each case is judged by what torch then does."""

import copy
import functools
import io
import pickle
import re
import sys

import pytest
import torch
import transformers
from torch import nn
from torch._dynamo.utils import counters
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import compdbg
from tests.models.architectures import build
from tests.support import cli, needs_all_hooks

pytestmark = needs_all_hooks
eager = functools.partial(torch.compile, backend="eager")
X = torch.ones(2, 3)


class Sampler(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x):
        return self.head(self.encoder(x).tanh())

    def sample(self, x):
        return self(self(x))

    def embed(self, x):
        return self.encoder(x)

    def count_weights(self):
        return sum(each.numel() for each in self.parameters())


class Logging(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **(kwargs or {}))


def scaled(x):
    return x * 2


def recorded(program):
    counters.clear()
    with compdbg.record() as recording:
        program()
    assert not [note for note in recording.run.notes if "compdbg failed" in note]
    return [(each.cause, each.source.text) for each in recording.findings if each.kind == "misuse"]


def graphs():
    return counters["stats"]["unique_graphs"]


def test_a_method_that_calls_the_plain_module():
    def program():
        model = eager(Sampler())
        model.sample(X)

    assert recorded(program) == [("other_method", "model.sample(X)")]
    assert graphs() == 0


def test_generate_is_found_after_compiled_calls_and_with_a_wrapper_older_than_the_recording():
    plain = transformers.AutoModelForCausalLM.from_config(build("llama").config).eval()
    model, tokens = eager(plain), torch.ones(1, 4, dtype=torch.long)

    def program():
        with torch.no_grad():
            model(tokens)
        model.generate(tokens, max_new_tokens=2, pad_token_id=0)

    assert recorded(program) == [("other_method", "model.generate(tokens, max_new_tokens=2, pad_token_id=0)")]


@pytest.mark.parametrize("is_also_called", [False, True])
def test_a_method_that_uses_only_layers_counts_if_the_module_never_ran_compiled(is_also_called):
    def program():
        model = Sampler()
        model.compile(backend="eager")
        model.embed(X)
        if is_also_called:
            model(X)

    assert recorded(program) == ([] if is_also_called else [("other_entry", "model.embed(X)")])


@pytest.mark.parametrize("make", [Sampler, lambda: nn.Sequential(nn.Linear(3, 3)), lambda: scaled])
def test_the_result_of_compile_is_dropped(make):
    def program():
        plain = make()
        eager(plain)
        plain(X)

    assert recorded(program) == [("plain_call", "eager(plain)")]


def test_forward_is_called_past_the_modules_own_compile():
    def program():
        model = Sampler()
        model.compile(backend="eager")
        model.forward(X)

    assert recorded(program) == [("plain_call", "model.forward(X)")]
    assert graphs() == 0


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_only_evaluation_runs_eagerly(mode):
    def program():
        plain = Sampler()
        fast = eager(plain)
        fast(X).sum().backward()
        with mode():
            plain(X)

    assert recorded(program) == [("plain_call", "plain(X)")]


def test_healthy_uses_of_the_plain_object_are_no_findings():
    def program():
        plain, average = Sampler(), Sampler()
        fast, doubled = eager(plain), eager(scaled)
        fast.count_weights()
        torch.testing.assert_close(plain(X), fast(X))
        torch.testing.assert_close(scaled(X), doubled(X))
        with torch.no_grad():
            average(X)
            torch.jit.trace(plain, X)
        with torch.no_grad():
            torch.export.export(plain, (X,))
        with torch.compiler.set_stance("force_eager"):
            fast(X)
        copy.deepcopy(fast)(X)
        pickle.dumps(fast)

    assert recorded(program) == []


@pytest.mark.parametrize(
    "switch", [lambda: torch.compiler.set_stance("force_eager"), lambda: torch._dynamo.config.patch(disable=True)]
)
def test_a_switch_that_turns_compiling_off(switch):
    def program():
        fast = eager(lambda x: x.sin())
        with switch():
            fast(X)

    assert recorded(program) == [("switched_off", "fast(X)")]
    assert graphs() == 0


@pytest.mark.parametrize("mode", [Logging, lambda: FlopCounterMode(display=False)])
def test_one_call_under_a_dispatch_mode_ends_compiling(mode):
    def program():
        fast = eager(Sampler())
        with mode():
            fast(X + 1)
        fast(X)

    assert recorded(program) == [("dispatch_mode", "fast(X + 1)")]
    assert graphs() == 0


def test_the_users_profiler_stays_and_ours_is_gone_afterwards():
    def profiler(frame, event, argument):
        pass

    with compdbg.record():
        sys.setprofile(profiler)
        eager(Sampler())
        during = sys.getprofile()
        sys.setprofile(None)
        eager(Sampler())

    assert (during, sys.getprofile()) == (profiler, None)


def wrapped_whole():
    return eager(Sampler())


def wrapped_in_part():
    model = Sampler()
    model.head = eager(model.head)
    return model


@pytest.mark.parametrize(("saved", "loaded"), [(wrapped_whole, Sampler), (Sampler, wrapped_in_part)])
def test_a_lenient_load_misses_the_wrappers_keys(saved, loaded):
    source, model = saved(), loaded()

    def program():
        model.load_state_dict(source.state_dict(), strict=False)

    assert recorded(program) == [("prefixed_keys", "model.load_state_dict(source.state_dict(), strict=False)")]
    assert not torch.equal(model.head.weight, source.head.weight)


def test_a_load_that_is_made_good_or_lacks_other_keys_is_no_finding():
    def program():
        weights, model = wrapped_whole().state_dict(), Sampler()
        with pytest.raises(RuntimeError):
            model.load_state_dict(weights)
        model.load_state_dict(weights, strict=False)
        model.load_state_dict({key.removeprefix("_orig_mod."): value for key, value in weights.items()})
        model.load_state_dict(nn.Linear(3, 3).state_dict(), strict=False)

    assert recorded(program) == []


def with_compiled(method):
    model = Sampler()
    setattr(model, method, eager(getattr(model, method)))
    return model


class Pooled(Sampler):
    def forward(self, x):
        return self.embed(x).mean(0)


@pytest.mark.parametrize(("kind", "method"), [(Sampler, "forward"), (Pooled, "embed")])
def test_a_deep_copy_runs_the_weights_of_its_original(kind, method):
    model = kind()
    setattr(model, method, eager(getattr(model, method)))

    def program():
        teacher = copy.deepcopy(model)
        nn.init.zeros_(teacher.encoder.weight)
        assert torch.equal(teacher(X), model(X))

    assert recorded(program) == [("shared_weights", "teacher = copy.deepcopy(model)")]


def test_a_copy_that_is_shallow_or_never_called_is_no_finding():
    def program():
        model = with_compiled("forward")
        best = copy.deepcopy(model)
        copy.copy(model)(X)
        model.load_state_dict(best.state_dict())

    assert recorded(program) == []


ERRORS = [
    ("prefixed_keys", lambda: Sampler().load_state_dict(wrapped_whole().state_dict())),
    ("prefixed_keys", lambda: wrapped_in_part().load_state_dict(Sampler().state_dict())),
    ("pickled", lambda: torch.save(with_compiled("forward"), io.BytesIO())),
    ("pickled", lambda: pickle.dumps({"activation": eager(torch.relu)})),
    ("traced_again", lambda: torch.jit.trace(eager(scaled), X)),
    ("traced_again", lambda: torch.jit.script(wrapped_whole())),
    (None, lambda: Sampler().load_state_dict(nn.Linear(3, 3).state_dict())),
    (None, lambda: pickle.dumps((eager(Sampler()), lambda: 0))),
]


@pytest.mark.parametrize(("cause", "program"), ERRORS)
def test_an_error_that_compiling_caused_outside_a_call_has_no_stage(cause, program):
    with pytest.raises(Exception) as raised, compdbg.record() as recording:  # noqa: PT011
        program()

    found = [(each.kind, each.cause, each.stage, each.exception, each.source.line) for each in recording.findings]
    line = program.__code__.co_firstlineno
    assert found == ([("error", cause, None, raised.type.__name__, line)] if cause else [])


def saved_by_class(part):
    if isinstance(part, (Sampler, nn.Linear)):
        return part.state_dict()
    raise ValueError("no rule")


def checked_by_class(holder):
    assert isinstance(holder.inner, nn.Linear)


def failing_for_another_reason(part):
    size = 3 if isinstance(part, Sampler) else 4
    raise ValueError(size)


def scheduled_after_compiling():
    optimizer = torch.optim.SGD(Sampler().parameters())
    optimizer.step = eager(optimizer.step)
    torch.optim.lr_scheduler.StepLR(optimizer, 2)


def compiled_twice():
    holder = nn.ModuleDict({"inner": eager(Sampler())})
    holder.inner = eager(holder.inner)


@pytest.mark.parametrize(
    ("program", "line"),
    [
        (lambda: saved_by_class(eager(Sampler())), "if isinstance(part, (Sampler, nn.Linear)):"),
        (lambda: checked_by_class(nn.ModuleDict({"inner": eager(nn.Linear(2, 2))})), "assert isinstance("),
        (scheduled_after_compiling, "torch.optim.lr_scheduler.StepLR("),
        (compiled_twice, "holder.inner = eager(holder.inner)"),
        (lambda: saved_by_class(eager(nn.ReLU())), None),
        (lambda: failing_for_another_reason(eager(Sampler())), None),
        (lambda: eager(scaled).weight, None),
    ],
)
def test_code_that_takes_a_compiled_object_for_its_original(program, line):
    with pytest.raises((ValueError, AssertionError, AttributeError, TypeError)), compdbg.record() as recording:
        program()

    found = [(each.cause, each.source.text.startswith(line)) for each in recording.findings]
    assert found == ([("not_forwarded", True)] if line else [])


def test_a_script_that_only_loads_a_checkpoint_is_told_of_its_keys(root):
    torch.save(eager(nn.Linear(2, 2)).state_dict(), "weights.pt")
    load = 'torch.nn.Linear(2, 2).load_state_dict(torch.load("weights.pt"), strict=False)'
    (root / "serve.py").write_text(f"import torch\n{load}\n")

    advised = cli("advise", "--all", "serve.py")

    assert "misuse: a compiled module has other keys" in advised.stdout
    assert "serve.py:2" in advised.stdout


def averaged(model, kept):
    found = 0
    for name, weight in model.named_parameters():
        if name in kept:
            found += weight.numel()
    return found


def frozen(model, kept):
    return len([weight for name, weight in model.named_parameters() if name.startswith("encoder.")])


def looked_up(model, kept):
    return sum(kept.get(key) is not None for key, _ in model.state_dict().items())


def stripped(model, kept):
    return sum(name in kept or name.split(".", 1)[1] in kept for name, _ in model.named_parameters())


@pytest.mark.parametrize("pick", [averaged, frozen, looked_up, stripped])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_loop_that_picks_no_weight_by_its_name(pick, in_place):
    model, picked = Sampler(), []
    kept = dict(model.named_parameters())

    def program():
        compiled = model.compile(backend="eager") or model if in_place else eager(model)
        picked.append(pick(compiled, kept))
        compiled(X)

    causes = [cause for cause, _ in recorded(program)]
    assert causes == ([] if picked[0] else ["prefixed_names"])
    assert bool(picked[0]) == (in_place or pick is stripped)


def test_names_that_were_taken_from_the_wrapper_miss_the_plain_module():
    def program():
        model = Sampler()
        compiled = eager(model)
        assert averaged(model, dict(compiled.named_parameters())) == 0
        compiled(X)

    assert recorded(program) == [("prefixed_names", "if name in kept:")]


def by_pattern(model):
    names = [name for name, _ in model.named_modules()]
    if not any(re.fullmatch("head", name) for name in names):
        raise ValueError("no layer matches the pattern")


def by_key(model):
    layers = dict(model.named_modules())
    return layers["head"]


@pytest.mark.parametrize("look_up", [by_pattern, by_key])
def test_an_error_for_a_name_that_the_wrapper_changed(look_up):
    look_up(Sampler())
    with pytest.raises((ValueError, KeyError)), compdbg.record() as recording:
        look_up(eager(Sampler()))

    assert [(found.kind, found.cause) for found in recording.findings] == [("error", "prefixed_names")]


@pytest.mark.parametrize("where", ["head", "unused", ""])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_hook_is_a_finding_where_a_call_leaves_it_out(where, is_late):
    model, ran = Sampler(), []
    model.unused = nn.ReLU()

    def note(module, given):
        ran.append(where)

    def program():
        compiled = eager(model)
        for step in range(2):
            if step == is_late:
                model.get_submodule(where).register_forward_pre_hook(note)
            compiled(X)
        model.unused(X)

    found = [(cause, line.partition("(")[0]) for cause, line in recorded(program)]
    assert found == ([] if ran else [("unguarded_hook", "model.get_submodule")])
    assert bool(ran) != (is_late and where == "head")


def test_a_limit_that_ends_the_program_is_not_called_unknown():
    compiled, limit = eager(scaled, fullgraph=True), torch._dynamo.config.patch(recompile_limit=1)
    with limit, pytest.raises(torch._dynamo.exc.FailOnRecompileLimitHit), compdbg.record() as recording:
        compiled(compiled(X)[:1])

    assert str(recording).startswith("recompile limit")
