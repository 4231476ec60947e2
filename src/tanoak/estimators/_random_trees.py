"""The base class of the forests that are fitted without a target."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from tanoak._evaluation.leakage import add_leakage_tag
from tanoak.estimators._ensemble import BaseTreeEnsemble
from tanoak.estimators._prediction import require_fitted

if TYPE_CHECKING:
    from tanoak.estimators.trees import BaseTree


class BaseRandomTrees(BaseTreeEnsemble):
    """Trees in which each split is one random threshold on one random feature."""

    _splitter = "random"
    # `fit` has no `groups`.
    __metadata_request__fit: ClassVar[dict[str, object]] = {"groups": UNUSED}

    @property
    def estimator_(self) -> "BaseTree":
        """An unfitted tree with the growth parameters of this forest."""
        from tanoak.estimators._subestimators import create_tree_template

        require_fitted(self)
        return create_tree_template(self)

    @property
    def estimators_(self) -> "list[BaseTree]":
        """The trees, built on first access. Each takes all columns of `X`."""
        from tanoak.estimators._subestimators import get_subestimators

        require_fitted(self)
        return get_subestimators(self)

    def __getitem__(self, index: int) -> "BaseTree":
        return self.estimators_[index]

    def __iter__(self) -> "Iterator[BaseTree]":
        return iter(self.estimators_)

    def __sklearn_tags__(self) -> Tags:
        return add_leakage_tag(super().__sklearn_tags__(), ignores_target=True)
