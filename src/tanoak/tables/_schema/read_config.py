"""The parsing decisions that a model stores, so that later files are parsed like its training file."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from tanoak._model.schema import Schema
from tanoak.tables._column_metadata import ColumnMetadata
from tanoak.tables._readers.table_file import WavelengthGrid
from tanoak.tables.options import DateOrder, DecimalMark


@dataclass(frozen=True, kw_only=True)
class ReadConfig:
    """The content of `Schema.read_config`. A model that was fitted in Python has the defaults.

    The field names are JSON keys in model files, and must not be renamed.
    """

    #: All columns of the training file, for matching a headerless file by position.
    columns: list[str] = field(default_factory=list)
    has_header: bool = True
    target: str | None = None
    event: str | None = None
    treatment: str | None = None
    #: "target", "event" or "treatment" -> the code of each of its labels; see `codings`.
    codings: dict[str, dict[str, int]] = field(default_factory=dict)
    weights: str | None = None
    groups: str | None = None
    time: str | None = None
    skip_unlabelled: bool = False
    #: Derived feature name -> [source column, key of `DATE_PARTS`].
    parts: dict[str, list[str]] = field(default_factory=dict)
    #: Timestamp column name -> whether it had a time zone, and so was converted to UTC.
    zoned: dict[str, bool] = field(default_factory=dict)
    #: Zoned column name -> the clock of its date parts (see `local_clock`). Without an entry they follow UTC.
    clocks: dict[str, str] = field(default_factory=dict)
    #: Numeric feature name -> the fields of its `TrainingRange`.
    ranges: dict[str, list[float | str]] = field(default_factory=dict)
    #: For an imputer: feature name -> the fields of its `ImputationQuality`.
    imputation_quality: dict[str, list[float | str]] = field(default_factory=dict)
    #: Feature or target name -> the codes, such as -9999, that were missing in training; [] to keep all.
    sentinels: dict[str, list[float]] = field(default_factory=dict)
    metadata: ColumnMetadata = field(default_factory=dict)
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    #: The missing-value tokens, if they are not the defaults.
    gaps: list[str] | None = None
    grid: WavelengthGrid | None = None
    #: A checksum of sampled rows, which identifies the training file.
    digest: str | None = None

    #: From version 2, merged cells, sheets, durations, pixel masks and spectrograph arms are interpreted.
    reader_version: int = 1

    @property
    def is_legacy(self) -> bool:
        """Whether the model was fitted on a file with reader version 1, and so must keep using it."""
        return self.digest is not None and self.reader_version == 1

    @classmethod
    def from_schema(cls, schema: Schema) -> "ReadConfig":
        """Load `schema.read_config`, ignoring unknown keys."""
        return cls(
            **{
                key.name: schema.read_config[key.name]
                for key in fields(cls)
                if key.name in schema.read_config
            }
        )

    def to_json(self) -> dict[str, Any]:
        """Return the value to store in `Schema.read_config`."""
        return asdict(self)

    def get_source_column(self, feature: str) -> str:
        """Return the name of the file column that `feature` is derived from."""
        return self.parts[feature][0] if feature in self.parts else feature
