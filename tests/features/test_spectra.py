import numpy as np
import pandas as pd
import pytest

from tanoak.features import SpectrumNormalizer


def test_median_method_divides_each_spectrum_by_its_median():
    flux = np.random.default_rng(0).lognormal(size=(6, 40))
    flux[0, :7] = np.nan
    expected = flux / np.nanmedian(flux, axis=1, keepdims=True)
    np.testing.assert_allclose(SpectrumNormalizer().fit_transform(flux), expected)


def test_continuum_removal_leaves_only_the_lines():
    wavelength = np.linspace(0, 1, 1000)
    lines = np.ones(1000)
    lines[300:305] = 0.4
    flux = np.array([lines * 50 * (1 + wavelength), lines * 0.1 * np.exp(-wavelength)])
    np.testing.assert_allclose(
        SpectrumNormalizer("continuum").fit_transform(flux), [lines, lines], atol=0.025
    )


def test_bins_average_the_observed_values():
    flux = pd.DataFrame([[1, 2, 6, np.nan, np.nan, np.nan, 4, np.nan]], columns=list("abcdefgh"))
    model = SpectrumNormalizer("none", bin_size=3)
    np.testing.assert_array_equal(model.fit_transform(flux), [[3, np.nan, 4]])


def test_bins_are_named_after_their_middle_column():
    model = SpectrumNormalizer("none", bin_size=3).fit(
        pd.DataFrame(np.ones((1, 8)), columns=list("abcdefgh"))
    )
    assert model.get_feature_names_out().tolist() == ["b", "e", "g"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["median", "continuum"])
def test_nonpositive_and_missing_spectra_stay_finite_and_keep_their_sign(method):
    flux = np.array([[0.0] * 30, [np.nan] * 30, [-1.0] * 20 + [5.0] * 10, [0.0] * 20 + [5.0] * 10])
    result = SpectrumNormalizer(method).fit_transform(flux)
    assert not np.isinf(result).any()
    np.testing.assert_array_equal(np.sign(result), np.sign(flux))


def test_text_column_is_rejected():
    with pytest.raises(ValueError, match="'star'"):
        SpectrumNormalizer().fit(pd.DataFrame({"4000": [1.0, 2.0], "star": ["a", "b"]}))
