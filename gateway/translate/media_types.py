"""What a file's name says of its type. Python's table differs by version, and replicas must translate alike."""

_OFFICE = "application/vnd.openxmlformats-officedocument"
_EXTENSIONS = {  # the usual one first
    "application/json": "json",
    "application/msword": "doc",
    "application/pdf": "pdf",
    "application/rtf": "rtf",
    "application/vnd.ms-excel": "xls",
    "application/vnd.ms-powerpoint": "ppt",
    f"{_OFFICE}.presentationml.presentation": "pptx",
    f"{_OFFICE}.spreadsheetml.sheet": "xlsx",
    f"{_OFFICE}.wordprocessingml.document": "docx",
    "application/yaml": "yaml yml",
    "application/zip": "zip",
    "audio/aac": "aac",
    "audio/aiff": "aiff aif",
    "audio/flac": "flac",
    "audio/mp3": "mp3",
    "audio/mp4": "m4a",
    "audio/ogg": "ogg oga",
    "audio/opus": "opus",
    "audio/wav": "wav",
    "image/avif": "avif",
    "image/bmp": "bmp",
    "image/gif": "gif",
    "image/heic": "heic",
    "image/heif": "heif",
    "image/jpeg": "jpg jpeg jpe jfif",
    "image/png": "png",
    "image/svg+xml": "svg",
    "image/tiff": "tiff tif",
    "image/webp": "webp",
    "message/rfc822": "eml",
    "text/css": "css",
    "text/csv": "csv",
    "text/html": "html htm",
    "text/javascript": "js mjs",
    "text/markdown": "md markdown",
    "text/plain": "txt log c h pl sh bat srt",
    "text/tab-separated-values": "tsv",
    "text/vtt": "vtt",
    "text/x-python": "py",
    "text/xml": "xml xsl",
    "video/3gpp": "3gp",
    "video/avi": "avi",
    "video/mp4": "mp4",
    "video/mpeg": "mpeg mpg",
    "video/quicktime": "mov",
    "video/webm": "webm",
    "video/wmv": "wmv",
    "video/x-flv": "flv",
}
_TYPES = {extension: media_type for media_type, listed in _EXTENSIONS.items() for extension in listed.split()}
_LONGEST_ENDING = 1 + max(map(len, _TYPES))
_OTHER_NAMES = {
    "application/javascript": "text/javascript",
    "application/x-sh": "text/plain",
    "audio/mpeg": "audio/mp3",
    "audio/vnd.wave": "audio/wav",
    "audio/wave": "audio/wav",
    "audio/x-aiff": "audio/aiff",
    "audio/x-wav": "audio/wav",
    "image/jpg": "image/jpeg",
}


def canonical(media_type: str) -> str:
    """By the name that providers know."""
    media_type = media_type.partition(";")[0].strip().lower()
    return _OTHER_NAMES.get(media_type, media_type)


def guessed_type(name: str) -> str | None:
    _, dot, extension = name[-_LONGEST_ENDING:].rpartition(".")
    return _TYPES.get(extension.lower()) if dot else None


def usual_ending(media_type: str) -> str:
    return "." + _EXTENSIONS[media_type].split()[0] if media_type in _EXTENSIONS else ""
