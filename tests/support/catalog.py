"""Editing a catalog as Meltano does."""

from collections.abc import Sequence
from typing import Any, Self


class Catalog(dict[str, Any]):
    """A catalog's JSON. The editing methods change it in place and return it."""

    @property
    def names(self) -> list[str]:
        return [entry["tap_stream_id"] for entry in self["streams"]]

    def entry(self, stream: str) -> dict[str, Any]:
        assert stream in self.names, f"no stream {stream} among {self.names}"
        entry: dict[str, Any] = self["streams"][self.names.index(stream)]
        return entry

    def metadata(self, stream: str, path: str | Sequence[str] = ()) -> dict[str, Any]:
        """The metadata of a stream, or of a property such as `document.email`; added if absent."""
        names = path.split(".") if isinstance(path, str) else path
        breadcrumb = [part for name in names for part in ("properties", name)]
        entries: list[dict[str, Any]] = self.entry(stream).setdefault("metadata", [])
        if not any(each["breadcrumb"] == breadcrumb for each in entries):
            entries.append({"breadcrumb": breadcrumb, "metadata": {}})
        found: dict[str, Any] = next(each["metadata"] for each in entries if each["breadcrumb"] == breadcrumb)
        return found

    def replicate(self, method: str, *streams: str, key: str | None = None) -> Self:
        """Sets the replication method, and key, of the named streams or else of all."""
        for stream in streams or self.names:
            self.entry(stream)["replication_method"] = method
            self.metadata(stream)["replication-method"] = method
            if key is not None:
                self.entry(stream)["replication_key"] = key
                self.metadata(stream)["replication-key"] = key
        return self

    def key_on(self, stream: str, *properties: str) -> Self:
        self.entry(stream)["key_properties"] = list(properties)
        self.metadata(stream)["key-properties"] = list(properties)
        return self

    def select(self, *streams: str) -> Self:
        """Selects these streams and no other."""
        for stream in self.names:
            self.metadata(stream)["selected"] = stream in streams
        return self

    def deselect(self, stream: str, path: str | Sequence[str] = ()) -> Self:
        self.metadata(stream, path)["selected"] = False
        return self
