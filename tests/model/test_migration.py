"""State that was stored under old attribute names loads under the current names."""

import pickle
from typing import ClassVar

import pytest

from tanoak._model.migration import MigrationMixin, migrate_state
from tests.persist.test_release_fixtures import SUFFIXES, load_model


class VersionedBase(MigrationMixin):
    _renamed_attributes: ClassVar = {"old_a": "a"}


class VersionedChild(VersionedBase):
    _renamed_attributes: ClassVar = {"old_b": "b"}


def test_the_renames_of_all_base_classes_apply():
    assert migrate_state(VersionedChild, {"old_a": 1, "old_b": 2, "c": 3}) == {"a": 1, "b": 2, "c": 3}


def test_a_class_without_renames_keeps_its_state():
    assert migrate_state(object, {"old_a": 1}) == {"old_a": 1}


def test_unpickling_applies_the_renames():
    instance = VersionedChild()
    instance.old_a, instance.b = 1, 2
    assert vars(pickle.loads(pickle.dumps(instance))) == {"a": 1, "b": 2}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_released_model_has_only_the_current_attribute_names(suffix):
    model = load_model("few-categories", suffix)
    for item in model, model.forest_, model.schema_, model.schema_.columns[1], model.sampler_:
        renames = item._renamed_attributes
        assert renames
        assert set(renames.values()) <= vars(item).keys()
        assert renames.keys().isdisjoint(vars(item))
