"""Extract spectra from the FITS layouts of SDSS and LAMOST, and from images with a wavelength axis."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from astropy.io.fits import BinTableHDU, HDUList, Header

#: SDSS's or_mask is omitted: it flags pixels that other exposures measured well.
_MASK_COLUMNS = ("and_mask", "andmask", "ormask", "pixmask", "mask")
#: A mask bit that is set in more of a spectrum's pixels describes its fibre or one camera, not a pixel.
_MAX_FLAGGED_FRACTION = 1 / 3
#: An image with at most this many rows, and no extension of its shape, has the flux in its first row.
_MAX_PLANES = 5
_ANGSTROMS_PER_UNIT = {"nm": 10, "um": 1e4, "micron": 1e4, "mm": 1e7, "cm": 1e8, "m": 1e10}
#: The first extensions of an SDSS plate, which older files leave unnamed.
_PLATE_EXTENSIONS = ("IVAR", "ANDMASK", "ORMASK")
_PLATE_KEYWORDS = ("plate", "mjd", "fiberid", "objtype")


class Arm(NamedTuple):
    """A contiguous wavelength range of a spectrum, in increasing order."""

    log_wavelength: NDArray[np.float64]
    flux: NDArray[np.float32]
    is_bad: NDArray[np.bool_]


class Spectrum(NamedTuple):
    """The arms of one spectrum, and the header keywords and table columns that describe it."""

    arms: list[Arm]
    metadata: dict[str, str]


def read_spectra(hdus: "HDUList", keywords: Sequence[str], is_legacy: bool) -> list[Spectrum]:
    """Return the spectra of one file, or an empty list if it has none.

    With `is_legacy`, return only the first arm of the first spectrum, and mask nothing.
    """
    header = hdus[0].header
    tables = [hdu for hdu in hdus[1:3] if hasattr(hdu, "columns")]
    if tables and _has_pixel_columns(tables[0]):
        if tables[0].data["flux"].ndim > 1 and len(tables[0].data) > 1:
            return []
        # The extensions after SDSS's COADD are single exposures of the same range.
        has_arms = not is_legacy and tables[0].name != "COADD"
        arm_hdus = filter(_has_pixel_columns, hdus[1:]) if has_arms else tables[:1]
        arms_by_spectrum = [_read_table_arms(arm_hdus, is_legacy)]
    elif (log_wavelength := _read_wavelength_axis(header, is_legacy)) is not None:
        arms_by_spectrum = [[arm] for arm in _read_image_arms(hdus, log_wavelength, is_legacy)]
    else:
        return []
    if not all(arms and len(arms[0].flux) > 1 for arms in arms_by_spectrum):
        return []
    if (count := len(arms_by_spectrum)) > 1:
        tables, keywords = [hdu for hdu in hdus if hasattr(hdu, "columns")], [*keywords, *_PLATE_KEYWORDS]
    metadata = _read_metadata(header, tables, keywords, count)
    return list(map(Spectrum, arms_by_spectrum, metadata))


def _get_column_names(hdu: "BinTableHDU") -> list[str]:
    return [name.lower() for name in hdu.columns.names] if hasattr(hdu, "columns") else []


def _has_pixel_columns(hdu: "BinTableHDU") -> bool:
    names = _get_column_names(hdu)
    return "flux" in names and ("loglam" in names or "wavelength" in names)


def _read_table_arms(hdus: Iterable["BinTableHDU"], is_legacy: bool) -> list[Arm]:
    """Read each table, of one row per pixel or of one row of vectors, that adds a wavelength range."""
    arms: list[Arm] = []
    for hdu in sorted(hdus, key=lambda hdu: not hdu.name.startswith("COADD")):
        names, pixels = _get_column_names(hdu), hdu.data
        if "loglam" in names:
            log_wavelength = np.ravel(pixels["loglam"]).astype(np.float64)
        else:
            scale = 1 if is_legacy else _get_unit_scale(hdu.columns[names.index("wavelength")].unit)
            log_wavelength = np.log10(np.ravel(pixels["wavelength"]).astype(np.float64) * scale)
        if len(log_wavelength) < 2:
            continue
        center = np.median(log_wavelength)
        if not any(arm.log_wavelength[0] <= center <= arm.log_wavelength[-1] for arm in arms):
            flux = np.ravel(pixels["flux"])
            ivar = np.ravel(pixels["ivar"]) if "ivar" in names else None
            masks = [np.ravel(pixels[name]) for name in _MASK_COLUMNS if name in names]
            is_bad = _find_bad_pixels(flux[None], ivar, masks)[0] & (not is_legacy)
            arms.append(_sort_pixels(log_wavelength, flux, is_bad))
    return sorted(arms, key=lambda arm: arm.log_wavelength[0])


def _read_image_arms(hdus: "HDUList", log_wavelength: NDArray[np.float64], is_legacy: bool) -> list[Arm]:
    """Read the fibres of a plate, or the single spectrum whose rows are flux, errors and masks."""
    image = np.atleast_2d(hdus[0].data)
    if is_legacy:
        return [_sort_pixels(log_wavelength, image[0], np.zeros(image.shape[1], bool))]
    planes = {
        hdu.name.upper() or default_name: np.atleast_2d(hdu.data)
        for default_name, hdu in zip(_PLATE_EXTENSIONS, hdus[1:], strict=False)
        if hdu.is_image and hdu.shape == hdus[0].shape
    }
    flux, ivar, masks = image[:1], None, []
    if planes or len(image) > _MAX_PLANES:
        flux, ivar = image, planes.get("IVAR", planes.get("INVVAR"))
        masks = [planes[name] for name in ("ANDMASK", "MASK") if name in planes]
    elif "SDSS" in str(hdus[0].header.get("TELESCOP")):
        # spSpec: flux, continuum-subtracted flux, noise and mask.
        masks = [*image[3:4]]
    elif len(image) == _MAX_PLANES:
        # LAMOST until DR7: flux, inverse variance, wavelength, AND mask and OR mask.
        ivar, masks = image[1], [*image[3:]]
    is_bad = _find_bad_pixels(flux, ivar, masks)
    return [_sort_pixels(log_wavelength, *pixels) for pixels in zip(flux, is_bad, strict=True)]


def _find_bad_pixels(
    flux: NDArray[np.floating], ivar: NDArray[np.floating] | None, masks: Sequence[NDArray[np.number]]
) -> NDArray[np.bool_]:
    """Flag the pixels of each row of `flux` that are not finite, have no weight, or are masked."""
    is_bad = ~np.isfinite(flux)
    # An inverse variance that is zero throughout the file was never filled in.
    if ivar is not None and ivar.any():
        is_bad |= ~(ivar > 0)
    max_counts = _MAX_FLAGGED_FRACTION * np.count_nonzero(~is_bad, axis=1)
    is_measured = ~is_bad
    for mask in masks:
        if mask.dtype.kind not in "biuf" or not np.array_equal(mask, bits := mask.astype(np.int64)):
            continue
        used_bits = int(np.bitwise_or.reduce(bits, axis=None))
        for bit in (1 << shift for shift in range(32) if used_bits >> shift & 1):
            is_flagged = (bits & bit).astype(bool) & is_measured
            is_bad |= is_flagged & (np.count_nonzero(is_flagged, axis=1) <= max_counts)[:, None]
    return is_bad


def _sort_pixels(
    log_wavelength: NDArray[np.float64], flux: NDArray[np.floating], is_bad: NDArray[np.bool_]
) -> Arm:
    # A slice lets the fibres of a plate share one wavelength array.
    order = slice(None) if (np.diff(log_wavelength) > 0).all() else np.argsort(log_wavelength)
    return Arm(log_wavelength[order], flux.astype(np.float32)[order], is_bad[order])


def _read_wavelength_axis(header: "Header", is_legacy: bool) -> NDArray[np.float64] | None:
    """Return log10 of each pixel's wavelength in Angstrom, or None if the image has no wavelength axis."""
    if header.get("NAXIS") not in (1, 2):
        return None
    indices = np.arange(header["NAXIS1"], dtype=np.float64)
    # IRAF's convention: the linear coordinate is log10 of the wavelength.
    is_log10 = header.get("DC-FLAG") == 1
    # Trimming an image updates CRPIX1, but not COEFF0.
    has_reference_pixel = is_log10 and "CRVAL1" in header and "CRPIX1" in header and not is_legacy
    if ("COEFF0" in header and not has_reference_pixel) or (is_log10 and is_legacy):
        start, step = header.get("COEFF0", header.get("CRVAL1")), header.get("COEFF1", header.get("CD1_1"))
        return np.asarray(start + step * indices)
    if is_legacy or "CRVAL1" not in header:
        return None
    # FITS standard 4.0, section 8: pixels count from 1, and CRPIX1 defaults to 0.
    step = header.get("CD1_1", header.get("CDELT1", header.get("COEFF1", 1)) * header.get("PC1_1", 1))
    reference, offsets = header["CRVAL1"], step * (indices + 1 - header.get("CRPIX1", 0))
    axis_type = str(header.get("CTYPE1", "")).upper()
    if is_log10:
        return np.asarray(reference + offsets)
    is_implicit = header["NAXIS"] == 1 and axis_type in ("", "LINEAR")
    if not is_implicit and axis_type not in ("WAVE", "AWAV", "WAVE-LOG", "AWAV-LOG", "WAVELENGTH", "LAMBDA"):
        return None
    wavelength = (
        reference * np.exp(offsets / reference) if axis_type.endswith("-LOG") else reference + offsets
    )
    # The standard's default unit is the metre, but most files without a unit are in Angstrom.
    scale = _get_unit_scale(header.get("CUNIT1") or ("m" if reference < 1e-3 else None))
    return np.asarray(np.log10(wavelength * scale)) if (wavelength > 0).all() else None


def _get_unit_scale(unit: str | None) -> float:
    return _ANGSTROMS_PER_UNIT.get(str(unit).strip().lower(), 1)


def _read_metadata(
    header: "Header", tables: Sequence["BinTableHDU"], keywords: Sequence[str], count: int
) -> list[dict[str, str]]:
    """Return the values of `keywords` for each of `count` spectra."""
    # SDSS stores pipeline results in a table with one row per spectrum, and LAMOST in the header.
    sources = [(_get_column_names(hdu), hdu.data) for hdu in tables if hdu.header["NAXIS2"] == count]
    records: list[dict[str, str]] = [{} for _ in range(count)]
    for keyword in map(str.lower, keywords):
        values = next((data[keyword] for names, data in sources if keyword in names), None)
        if count > 1 and keyword == "fiberid":
            # A plate's rows are in fibre order; its plug map has -1 for an unplugged fibre.
            values = range(1, count + 1) if values is None or min(values) < 1 else values
        elif values is None and keyword.isascii():
            values = [header.get(keyword, header.get("PLATEID") if keyword == "plate" else None)] * count
        for record, value in zip(records, () if values is None else values, strict=False):
            if isinstance(value, str | int | float | np.generic):
                record[keyword] = str(value).strip()
    for record in records:
        if record.get("subclass") and record.get("class", "STAR").upper() == "STAR":
            record["spectral_type"] = _parse_spectral_type(record["subclass"])
        elif "class" in record:
            record["spectral_type"] = record["class"]
    return records


def _parse_spectral_type(subclass: str) -> str:
    """Return the type letter of 'F5' or 'dM2'. Return other subclasses, such as 'WD', unchanged."""
    stripped = subclass.removeprefix("sd").lstrip("dg")
    return stripped[0] if stripped[:1] in tuple("OBAFGKMLT") and not stripped[1:2].isalpha() else subclass
