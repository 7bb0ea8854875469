"""Pictures and videos inside HTML: a report's, or a notebook's."""

import base64
import mimetypes
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Self


@dataclass(frozen=True, repr=False)
class Media:
    caption: str
    type: str
    content: bytes

    @classmethod
    def read(cls, caption: str, path: Path) -> Self:
        return cls(caption, mimetypes.types_map[path.suffix.lower()], path.read_bytes())

    def __html__(self) -> str:
        uri = f"data:{self.type};base64,{base64.b64encode(self.content).decode()}"
        if self.type.startswith("video/"):
            return f'<video src="{uri}" controls autoplay loop muted playsinline></video>'
        return f'<img src="{uri}" alt="{escape(self.caption)}" style="max-width: min(100%, 44rem)">'

    _repr_html_ = __html__

    def __repr__(self) -> str:
        return f"<{self.type}, {len(self.content):,} bytes: {self.caption}>"
