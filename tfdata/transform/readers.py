"""Readers that wrap a reader: transformers, converters and filters.

Each reads one record from the reader inside for each that it gives. Its `on_error` covers its own work;
an error of the reader inside follows that reader's policy.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from tfdata.core.adoption import adopt
from tfdata.core.errors import TFDataError, UsageError
from tfdata.core.example import TFExample
from tfdata.core.fields import Types
from tfdata.core.notes import collecting_notes
from tfdata.core.policy import Skip
from tfdata.core.readers import OutcomeReader, SampleReader, TFExampleReader, close_if_closable
from tfdata.core.sample import Sample
from tfdata.core.step import failure
from tfdata.transform.decoding import ExampleDecoder, is_empty
from tfdata.transform.encoding import ExampleEncoder
from tfdata.transform.stages import (
    SampleTransformation,
    TFExampleTransformation,
    bind,
    check_order,
    name_stages,
    unpack,
)

T = TypeVar("T")
_Function = tuple[str, Callable[[Any], Any]]


class _Applied(Iterator[Any]):
    """Not a generator, which would end for good at the first error of the reader inside."""

    def __init__(self, reader: Iterable[Any], functions: Sequence[_Function]) -> None:
        self._records = adopt(reader)
        self._functions = functions

    def __next__(self) -> Any:
        record = next(self._records)
        if record is None or isinstance(record, TFDataError):
            return record
        try:
            for stage, function in self._functions:  # noqa: B007
                record = function(record)
        except Exception as error:
            return failure(error, record, stage)
        return record

    def close(self) -> None:
        close_if_closable(self._records)


class _Wrapper(OutcomeReader[T]):
    def __init__(self, reader: Iterable[Any], functions: Sequence[_Function], on_error: Skip | None) -> None:
        super().__init__(_Applied(reader, functions), on_error)
        # Handed along, so that one operator in two nested transformers draws twice, not the same twice.
        self._stage_names: Counter[str] = Counter(reader._stage_names if isinstance(reader, _Wrapper) else ())
        self._inner = reader

    @property
    def notes(self) -> Counter[str]:
        return self._notes + (self._inner.notes if isinstance(self._inner, OutcomeReader) else Counter())


class _Transformer(_Wrapper[T]):
    def __init__(
        self,
        reader: Iterable[Any],
        transformations: Sequence[Any],
        method: str,
        seed: int,
        epoch: int,
        on_error: Skip | None,
    ) -> None:
        functions: list[_Function] = []
        super().__init__(reader, functions, on_error)
        check_order(unpack(transformations))
        for stage in name_stages(transformations, self._stage_names):
            if not hasattr(stage.transformation, method):
                raise UsageError(f"{stage.name} has no {method}, so {type(self).__name__} cannot apply it")
            functions.append((stage.name, bind(stage, seed, epoch)))

    def __next__(self) -> T:
        with collecting_notes(self._notes):
            return super().__next__()


class SampleTransformer(_Transformer[Sample], SampleReader):
    """Applies the transformations, in order, to each sample. `seed` and `epoch` set their random draws.

    >>> shapes = TarReader("testdata/shapes.tar")
    >>> transform.SampleTransformer(shapes, transform.Rename("name", "txt")).read()["name"]
    b'circle'
    """

    def __init__(
        self,
        reader: Iterable[Mapping[str, Any]],
        *transformations: SampleTransformation,
        seed: int = 0,
        epoch: int = 0,
        on_error: Skip | None = None,
    ) -> None:
        super().__init__(reader, transformations, "transform_sample", seed, epoch, on_error)


class TFExampleTransformer(_Transformer[TFExample], TFExampleReader):
    """Applies the transformations, in order, to each example. `seed` and `epoch` set their random draws.

    >>> examples = transform.SamplesToTFExample(TarReader("testdata/shapes.tar"))
    >>> only_the_class = transform.ExampleSelections(selection.ByKey("cls"))
    >>> list(transform.TFExampleTransformer(examples, only_the_class).read())
    ['cls']
    """

    def __init__(
        self,
        reader: Iterable[TFExample],
        *transformations: TFExampleTransformation,
        seed: int = 0,
        epoch: int = 0,
        on_error: Skip | None = None,
    ) -> None:
        super().__init__(reader, transformations, "transform_example", seed, epoch, on_error)


class SamplesToTFExample(_Wrapper[TFExample], TFExampleReader):
    """Converts each sample to an Example.

    An entry without a type becomes a BytesList: bytes as they are, text as UTF-8, an array as .npy, anything
    else as JSON. With `infer`, numbers become number features. Bytes declared as numbers are decimal text.

    >>> transform.SamplesToTFExample([{"cls": b"7"}], {"cls": FeatureType.INT64}).read().get_int64("cls")
    7
    """

    def __init__(
        self,
        reader: Iterable[Mapping[str, Any]],
        types: Types | None = None,
        *,
        infer: bool = False,
        on_error: Skip | None = None,
    ) -> None:
        super().__init__(reader, [("SamplesToTFExample", ExampleEncoder(types, infer))], on_error)


class TFExamplesToSamples(_Wrapper[Sample], SampleReader):
    """Converts each Example to a sample: the features in `types`, or without types all of them as lists.

    >>> examples = transform.SamplesToTFExample([{"name": "circle"}])
    >>> transform.TFExamplesToSamples(examples, {"name": FeatureType.TEXT}).read()["name"]
    'circle'
    """

    def __init__(
        self, reader: Iterable[TFExample], types: Types | None = None, *, on_error: Skip | None = None
    ) -> None:
        super().__init__(reader, [("TFExamplesToSamples", ExampleDecoder(types))], on_error)


def unless_empty(record: Any) -> Any:
    return None if is_empty(record) else record


class FilterEmptySamples(_Wrapper[Sample], SampleReader):
    """Leaves out samples that have no entry besides `__key__`."""

    def __init__(self, reader: Iterable[Mapping[str, Any]], *, on_error: Skip | None = None) -> None:
        super().__init__(reader, [("FilterEmptySamples", unless_empty)], on_error)


class FilterEmptyExamples(_Wrapper[TFExample], TFExampleReader):
    """Leaves out examples that have no feature besides `__key__`."""

    def __init__(self, reader: Iterable[TFExample], *, on_error: Skip | None = None) -> None:
        super().__init__(reader, [("FilterEmptyExamples", unless_empty)], on_error)
