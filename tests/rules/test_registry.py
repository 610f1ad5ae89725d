"""What holds for every rule and every piece of advice, whatever file declares it."""

import json
import sys

import pytest

from passlight.advice import trial_order
from passlight.backends.registry import BACKENDS, CURES, REWRITES
from passlight.findings import Rule
from passlight.probes.core.steps import Step
from passlight.rules.checks import kinds_of
from passlight.rules.registry import RULES
from tests.support import advice
from tests.support.runs import DATA, command

EVERY_RULE = [*RULES.values(), *(rule for backend in BACKENDS for rule in backend.rules)]
ADVICE = {
    each.name
    for listed in (
        *(rule.advice for rule in EVERY_RULE),
        *(own for backend in BACKENDS for own in backend.advice.values()),
        trial_order.cures(CURES),
        REWRITES,
        trial_order.FOR_SIZE,
        trial_order.FOR_ACCURACY,
    )
    for each in listed
}
OUT_OF_REACH = {
    "other_device": "it needs a GPU",
    "backend_unavailable": "it needs a backend whose driver can be absent",
    "registered_twice": "it needs a runtime that is linked wrongly",
    "logging_on": "it needs a runtime that was built without its log",
}


@pytest.mark.parametrize("name", sorted(ADVICE - OUT_OF_REACH.keys()))
def test_some_test_follows_the_advice(name, pytestconfig):
    if pytestconfig.args != ["tests"] or pytestconfig.option.without_torch:
        pytest.skip("only the whole suite has every test")
    assert name in advice.claimed


def test_no_test_follows_advice_that_is_gone():
    assert advice.claimed | OUT_OF_REACH.keys() <= ADVICE | {"all_that_gained"}


def test_no_two_rules_share_a_code():
    modules = [module for name, module in sys.modules.items() if name.startswith("passlight.rules")]
    members = (member for module in modules for member in vars(module).values())
    every = {*EVERY_RULE, *(member for member in members if isinstance(member, Rule))}
    assert len({rule.code for rule in every}) == len(every)


def test_the_released_warning_codes_keep_their_spelling():
    assert set(json.loads((DATA / "warning_codes.json").read_text())) <= RULES.keys()


def test_each_hook_of_a_check_is_named_for_a_kind_of_step():
    import passlight.probes.patch_table  # noqa: F401

    classes = [Step]
    for step_class in classes:
        classes += step_class.__subclasses__()
    kinds = {kind for step_class in classes for kind in kinds_of(step_class)}
    names = [name for rule in EVERY_RULE for check in rule.checks for name in vars(check)]
    hooks = [name for name in names if name.startswith(("before_", "after_", "failed_"))]
    assert hooks and {hook.partition("_")[2] for hook in hooks} <= kinds


def test_the_declarations_import_neither_torch_nor_the_probes():
    source = (
        "import sys, passlight.rules.registry, passlight.backends.registry; print(*sys.modules)"
    )
    imported = command(sys.executable, "-c", source).stdout.split()
    assert "passlight.rules.training_mode" in imported
    assert not [
        name for name in imported if name.startswith(("torch", "executorch", "passlight.probes"))
    ]
