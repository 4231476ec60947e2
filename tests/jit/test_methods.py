"""Kernels call the methods of a polymorphic struct."""

from tanoak._jit.decorators import jit_function, jit_inline, jit_kernel
from tanoak._jit.methods import PolymorphicStruct, list_method_files


class LinearFunction(PolymorphicStruct):
    slope: float

    @jit_inline
    def evaluate_at(self, x):
        return self.slope * self.transform_input(x)

    @jit_inline
    def transform_input(self, x):
        return x


class SquareFunction(LinearFunction):
    @jit_function
    def transform_input(self, x):
        return x * x


@jit_kernel
def evaluate_function(function, x):
    return function.evaluate_at(x)


def test_an_inherited_method_calls_the_override_of_each_subclass():
    assert evaluate_function(LinearFunction(slope=2.0), 3.0) == 6
    assert evaluate_function(SquareFunction(slope=2.0), 3.0) == 18


def test_the_cache_key_covers_the_file_that_defines_the_methods():
    assert list_method_files(SquareFunction._numba_type_) == [__file__]
