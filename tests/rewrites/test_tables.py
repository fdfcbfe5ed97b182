from edgeship.graph.rewrites.catalogue import RULES
from edgeship.targets.tables import page, scope
from support.system import ROOT

EVERY = [("a", "old"), ("a", "new"), ("b", "old"), ("c", "old"), ("c", "new")]


def test_the_operator_page_is_current():
    committed = (ROOT / "docs" / "operators.md").read_text()
    assert committed == page(), "run: python -m edgeship.targets.tables > docs/operators.md"


def test_scopes_name_exactly_the_chosen_variants():
    assert scope(EVERY, EVERY) == "all"
    assert scope(EVERY[:3], EVERY) == "a, b"
    assert scope([("a", "new"), ("c", "new")], EVERY) == "new"
    assert scope([("a", "old"), ("b", "old")], EVERY) == "a, b on old"
    assert scope([("a", "new"), ("b", "old"), ("c", "new")], EVERY) == "a, c on new; b on old"


def test_rules_have_distinct_names_and_a_description():
    assert len({rule.name for rule in RULES}) == len(RULES)
    assert all(rule.summary.endswith(".") for rule in RULES)
