import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

from tanoak.tables._readers.dispatch import open_table
from tanoak.tables.options import ReadOptions, TableError

LOG_WAVELENGTH = 3.6 + 1e-4 * np.arange(60)
LOG_HEADER = {"COEFF0": 3.6, "COEFF1": 1e-4}


@pytest.fixture
def read_flux(reader, tmp_path):
    """Write HDUs to a file, and return its wavelengths and its unscaled flux matrix."""

    def read_hdus(*hdus):
        fits.HDUList(list(hdus)).writeto(tmp_path / "s.fits", overwrite=True)
        table = reader.read_columns(tmp_path / "s.fits", normalize="none")
        names = [name for name in table if name[0].isdigit()]
        return np.array(names, float), np.array([table[name] for name in names], float).T

    return read_hdus


def build_hdus(layout, flux, ivar, mask):
    if layout == "lamost_image":
        return [
            fits.PrimaryHDU(np.array([flux, ivar, 10**LOG_WAVELENGTH, mask, mask]), fits.Header(LOG_HEADER))
        ]
    if layout == "sdss_plate":
        return [
            fits.PrimaryHDU(flux[None], fits.Header(LOG_HEADER)),
            *map(fits.ImageHDU, (ivar[None], mask[None])),
        ]
    columns = {"flux": flux, "loglam": LOG_WAVELENGTH, "ivar": ivar, "and_mask": mask}
    if layout == "lamost_table":
        columns = {"FLUX": [flux], "IVAR": [ivar], "WAVELENGTH": [10**LOG_WAVELENGTH], "ANDMASK": [mask]}
    return [fits.PrimaryHDU(), fits.BinTableHDU(Table(columns), name="COADD")]


@pytest.mark.parametrize("layout", ["lamost_image", "lamost_table", "sdss_table", "sdss_plate"])
def test_exactly_the_masked_and_zero_weight_pixels_are_missing(read_flux, layout):
    flux, ivar, mask = np.arange(1.0, 61), np.ones(60), np.zeros(60, np.int32)
    ivar[[0, 10, 11]], mask[30], flux[[10, 30]] = 0, 1 << 23, 1e6
    expected = np.where((ivar == 0) | (mask != 0), np.nan, flux)
    np.testing.assert_allclose(read_flux(*build_hdus(layout, flux, ivar, mask))[1][0], expected, rtol=1e-5)


@pytest.mark.parametrize(("flagged_count", "missing_count"), [(20, 20), (21, 0), (60, 0)])
def test_a_mask_bit_on_over_a_third_of_the_pixels_is_ignored(read_flux, flagged_count, missing_count):
    mask = 4 * (np.arange(60) < flagged_count)
    assert (
        np.isnan(read_flux(*build_hdus("sdss_table", np.ones(60), np.ones(60), mask))[1]).sum()
        == missing_count
    )


def test_image_extensions_are_identified_by_name(read_flux):
    mask = (np.arange(60) == 7).astype(np.int16)
    extensions = fits.ImageHDU(mask, name="MASK"), fits.ImageHDU(np.arange(60) // 50, name="SKY")
    flux = read_flux(fits.PrimaryHDU(np.ones(60), fits.Header(LOG_HEADER)), *extensions)[1]
    assert np.flatnonzero(np.isnan(flux)).tolist() == [7]


def test_an_inverse_variance_that_was_never_filled_in_masks_nothing(read_flux):
    assert (read_flux(*build_hdus("lamost_image", np.ones(60), np.zeros(60), np.zeros(60)))[1] == 1).all()


@pytest.mark.parametrize("names", [["COADD_B", "COADD_R", "B-1", "R-1"], ["B-1", "R-1", "B-2", "R-2"]])
def test_both_arms_are_read_at_their_resolution_without_the_gap(read_flux, names):
    axes = [start + 1e-5 * np.arange(50) for start in (3.7, 3.8)]
    tables = [Table({"FLUX": np.full(50, index + 1.0), "LOGLAM": axes[index % 2]}) for index in range(4)]
    hdus = [fits.BinTableHDU(table, name=name) for table, name in zip(tables, names, strict=True)]
    wavelength, flux = read_flux(fits.PrimaryHDU(), *hdus)
    np.testing.assert_allclose(wavelength, 10 ** np.concatenate(axes), atol=0.006)
    assert flux[0].tolist() == [1] * 50 + [2] * 50


@pytest.mark.parametrize(
    "cards",
    [
        {"DC-FLAG": 1, "CRVAL1": 3.6, "CD1_1": 1e-4, "CRPIX1": 21},
        {"DC-FLAG": 1, "CRVAL1": 3.6, "CDELT1": 1e-4, "CRPIX1": -4.5},
        {"DC-FLAG": 1, "CRVAL1": 3.6, "CDELT1": 1e-4, "CRPIX1": -9, **LOG_HEADER},
        {"CRVAL1": 4000, "CDELT1": 1.0},
        {"CRVAL1": 4000, "CDELT1": 2.0, "PC1_1": -0.5, "CRPIX1": 3},
        {"CTYPE1": "WAVE", "CUNIT1": "nm", "CRVAL1": 400, "CDELT1": 0.1, "CRPIX1": 30},
        {"CTYPE1": "WAVE-LOG", "CRVAL1": 4e-7, "CDELT1": 1e-10, "CRPIX1": 30},
    ],
)
def test_the_wavelength_axis_agrees_with_wcslib(read_flux, cards):
    hdu = fits.PrimaryHDU(np.zeros(60), fits.Header(cards))
    coordinates = WCS(hdu.header, fix=False).wcs_pix2world(np.arange(60), 0)[0]
    hdu.data = 10**coordinates if "DC-FLAG" in cards else coordinates * (1e10 if "CTYPE1" in cards else 1)
    wavelength, flux = read_flux(hdu)
    np.testing.assert_allclose(flux[0], wavelength, atol=0.1)


@pytest.mark.parametrize(
    ("shape", "axis_type"), [((60,), "FREQ"), ((9, 60), "RA---TAN"), ((9, 60), "LINEAR")]
)
def test_an_image_with_another_axis_is_not_a_spectrum(read_flux, shape, axis_type):
    with pytest.raises(TableError, match="neither a table nor a spectrum"):
        read_flux(
            fits.PrimaryHDU(np.ones(shape), fits.Header({"CTYPE1": axis_type, "CRVAL1": 40, "CDELT1": 1}))
        )


@pytest.fixture
def plates(tmp_path):
    """Two plates of four fibres, whose flux is ten times the plate number plus the fibre number."""
    (directory := tmp_path / "plates").mkdir()
    for plate in (1, 2):
        flux, ivar = np.outer(10 * plate + np.arange(1.0, 5), np.ones(60)), np.ones((4, 60))
        ivar[2] = 0
        plug_map = fits.BinTableHDU(
            Table({"OBJTYPE": ["QSO", "SKY", "NA", "GALAXY"], "FIBERID": [1, 2, -1, 4]})
        )
        header = fits.Header({**LOG_HEADER, "PLATEID": plate, "MJD": 51602})
        fits.HDUList([fits.PrimaryHDU(flux, header), fits.ImageHDU(ivar), plug_map]).writeto(
            directory / f"{plate}.fits"
        )
    return directory


def test_each_fiber_of_a_plate_is_a_row(reader, plates):
    table = reader.read_columns(plates, normalize="none")
    assert table[f"{10**3.602:.2f}"] == [11, 12, None, 14, 21, 22, None, 24]
    assert (table["fiberid"], table["objtype"][:2]) == ([1, 2, 3, 4] * 2, ["QSO", "SKY"])


def test_labels_are_matched_by_plate_and_fiber(reader, plates, tmp_path):
    (labels := tmp_path / "labels.csv").write_text("PLATE,FIBERID,kind\n2,001,a\n1,004,b\n")
    assert reader.read_columns(plates, labels=labels)["kind"] == [None] * 3 + ["b", "a"] + [None] * 3
    labels.write_text("FIBERID,kind\n1,a\n4,b\n")
    assert reader.read_columns(plates / "1.fits", labels=labels)["kind"] == ["a", None, None, "b"]
    with pytest.raises(TableError, match="several plates share"):
        reader.read_columns(plates, labels=labels)


def test_a_repeated_extension_name_is_reported_and_resolved_by_position(reader, tmp_path):
    hdus = [fits.BinTableHDU(Table({"x": [value]}), name="DATA") for value in (10, 20)]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path := tmp_path / "t.fits")
    assert reader.read_columns(path) == {"x": [10]}
    assert "tables 1, 2 have the same EXTNAME 'DATA'" in reader.warning_text
    assert reader.read_columns(path, sheet=2) == {"x": [20]}
    with pytest.raises(TableError, match="'data' is ambiguous"):
        reader.read_columns(path, sheet="data")


def test_reader_version_1_reads_one_fiber_and_masks_nothing(tmp_path):
    hdus = build_hdus("sdss_plate", np.ones(60), 1.0 * (np.arange(60) > 9), np.zeros(60))
    for hdu in hdus:
        hdu.data = np.repeat(hdu.data, 8, axis=0)
    fits.HDUList(hdus).writeto(tmp_path / "s.fits")
    file = open_table(tmp_path / "s.fits", ReadOptions(), is_legacy=True)
    assert file.read_all_rows().select(file.flux_columns).to_pydict() == {
        f"{wavelength:.2f}": [1] for wavelength in 10**LOG_WAVELENGTH
    }


def test_spectra_are_labeled_by_their_first_level_subdirectory(reader, tmp_path):
    names = ["stars/K/a", "stars/K/night 3/b", "stars/白矮星/a", "stars/loose", "stars/.trash/a", "archive/a"]
    for path in (tmp_path / f"{name}.fits" for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        fits.PrimaryHDU(np.arange(1.0, 61), fits.Header(LOG_HEADER)).writeto(path)
    (tmp_path / "stars/M").symlink_to(tmp_path / "archive")
    table = reader.read_columns(tmp_path / "stars")
    assert dict(zip(table["file"], table["subdirectory"], strict=True)) == {
        "K/a.fits": "K",
        "K/night 3/b.fits": "K",
        "M/a.fits": "M",
        "loose.fits": None,
        "白矮星/a.fits": "白矮星",
    }
    assert "subdirectory" not in reader.read_columns(tmp_path / "archive")
