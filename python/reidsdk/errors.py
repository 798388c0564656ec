"""The errors that reidsdk raises."""


class ReidError(Exception):
    """Base of every error that reidsdk raises."""


class InputError(ReidError, ValueError):
    """The caller gave a bad value: a wrong shape, a NaN, a setting out of range."""


class ImageError(InputError):
    """A picture is missing, damaged, too large or not a picture."""


class VideoError(InputError):
    """A video is missing, cannot be decoded or is not a video."""


class DatasetError(InputError):
    """A data set's folder or CSV cannot be read as one."""


class UnlabelledError(DatasetError):
    """Nothing in a folder or CSV file says whose its pictures are."""


class ModelError(InputError):
    """A model, engine or checkpoint is missing, damaged or does not fit."""


class DeviceError(ReidError):
    """A device or back end that was asked for is absent, or failed."""


class NotInstalledError(DeviceError):
    """A feature's optional packages are not installed."""


class ResourceError(ReidError, MemoryError):
    """A request needs more memory than there is."""


class GalleryError(ReidError):
    """A gallery file cannot be opened, read or written."""
