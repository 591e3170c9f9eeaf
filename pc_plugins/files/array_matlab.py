"""MATLAB's .mat files, and HDF5 files, of which MATLAB's v7.3 is one. SciPy and h5py are imported on use."""

from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from pc_plugins.files.entries import Entry, Lazy, Unreadable, loaded, past_limit

if TYPE_CHECKING:
    import h5py
    import scipy.sparse

_PLAIN_CLASSES = {"double", "single", "logical", "char", "cell", "struct", "canonical empty"}
_PLAIN_CLASSES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def read_mat(path: Path) -> Entry:
    """The variables of a .mat file of any version."""
    import h5py
    import scipy.io

    if h5py.is_hdf5(path):
        return _from_hdf5(h5py.File(path), is_matlab=True)
    with path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] == 0:  # version 4, which has plain matrices only
            return {name: _from_scipy(value) for name, value in scipy.io.loadmat(file).items()}
        # One variable at a time, since SciPy gives every object the name None, and cannot list such a file.
        variables = scipy.io.matlab.varmats_from_mat(file)
    return dict(_variable(name, stream) for name, stream in variables if name)


def read_hdf5(path: Path) -> Entry:
    """The datasets of an HDF5 file."""
    import h5py

    return _from_hdf5(h5py.File(path), is_matlab=False)


def _variable(name: str, stream: IO[bytes]) -> tuple[str, Entry]:
    """The true name and the value of the one variable in `stream`, which is then freed."""
    import scipy.io

    with stream:
        if name == "None":
            value = scipy.io.loadmat(stream)[name]
            return value["s0"].item().decode(), _from_scipy(value)
        ((_, shape, _),) = scipy.io.whosmat(stream)
        return name, past_limit(shape) or _from_scipy(scipy.io.loadmat(stream)[name])


def _from_scipy(value: Any) -> Entry:
    import scipy.io
    import scipy.sparse

    if scipy.sparse.issparse(value):
        return _dense(value)
    if isinstance(value, scipy.io.matlab.MatlabOpaque):
        return _object(value["s2"].item().decode())
    if isinstance(value, scipy.io.matlab.MatlabFunction):
        return _object("function_handle")
    if isinstance(value, scipy.io.matlab.MatlabObject):
        return _object(value.classname)
    if not isinstance(value, np.ndarray):  # SciPy's None for a struct without fields
        return _object("struct")
    if value.dtype.names:
        fields = {name: value[name].item() if value.size == 1 else value[name] for name in value.dtype.names}
        return {name: _from_scipy(field) for name, field in fields.items()}
    if value.dtype == object:
        return _from_cells([_from_scipy(cell) for cell in value.flat], value.shape)
    return value


def _from_hdf5(item: "h5py.Group | h5py.Dataset", is_matlab: bool) -> Entry:
    """MATLAB's v7.3 stores matrices transposed, text as UTF-16 code units, and cell arrays as references."""
    import h5py

    matlab_class = np.asarray(item.attrs.get("MATLAB_class", "double")).astype(str).item()
    if matlab_class not in _PLAIN_CLASSES:
        return _object(matlab_class)
    if "MATLAB_sparse" in item.attrs:
        return _sparse_from_hdf5(item)
    if isinstance(item, h5py.Group):
        names = [name for name in item if isinstance(item.get(name, getlink=True), h5py.HardLink)]
        return {name: _from_hdf5(item[name], is_matlab) for name in names if not name.startswith("#")}
    if not isinstance(item, h5py.Dataset) or item.shape is None or item.attrs.get("MATLAB_empty"):
        return np.empty((0, 0))
    if item.dtype.kind in "biuf" and matlab_class != "char":
        numbers = Lazy(item.shape, lambda *index: np.asarray(item[index]))
        return numbers.T if is_matlab else numbers
    return past_limit((item.size,)) or _text_or_cells(item, matlab_class)


def _text_or_cells(dataset: "h5py.Dataset", matlab_class: str) -> Entry:
    import h5py

    if matlab_class == "char":
        code_units = np.atleast_2d(dataset[()].T).astype("<u2")
        return np.array([row.tobytes().decode("utf-16-le") for row in code_units])
    if h5py.check_string_dtype(dataset.dtype):
        return np.array(dataset.asstr("utf-8", "replace")[()], dtype=str)
    if h5py.check_ref_dtype(dataset.dtype):
        references = np.asarray(dataset[()]).T
        cells = [_from_hdf5(dataset.file[reference], is_matlab=True) for reference in references.flat]
        return _from_cells(cells, references.shape)
    return Unreadable("holds neither real numbers nor text: save it as a plain array")


def _sparse_from_hdf5(group: "h5py.Group") -> Entry:
    import scipy.sparse

    column_starts = group["jc"][()].ravel()
    shape = int(group.attrs["MATLAB_sparse"]), len(column_starts) - 1
    values, rows = (np.ravel(group.get(name, [])) for name in ("data", "ir"))  # a matrix of zeros has neither
    return _dense(scipy.sparse.csc_array((values, rows, column_starts), shape))


def _dense(sparse: "scipy.sparse.sparray") -> Lazy:
    matrix = sparse.tocsc()
    matrix.check_format()
    return Lazy(matrix.shape, lambda *index: (matrix[index] if index else matrix).toarray())


def _from_cells(entries: list[Entry], shape: tuple[int, ...]) -> Entry:
    """A cell array as a list of strings, as its numbers, or as its rows and batches one below the other."""
    contents = [loaded(entry) for entry in entries]
    cells = [cell for cell in contents if isinstance(cell, np.ndarray)]
    if len(cells) == len(entries):
        if all(cell.dtype.kind == "U" or not cell.size for cell in cells):
            return np.array(["".join(cell.flat) for cell in cells], dtype=str)
        if all(cell.dtype.kind in "biuf" for cell in cells):
            if all(cell.size == 1 for cell in cells):
                return np.array([cell.item() for cell in cells]).reshape(shape)
            if max(shape) == len(cells) and len({cell.shape[1:] for cell in cells}) == 1:
                return np.concatenate(cells)
    reasons = [cell for cell in contents if isinstance(cell, Unreadable)]
    mixed = Unreadable("is a cell array of unlike things: save a matrix, or a cell array of texts alone")
    return reasons[0] if reasons else mixed


def _object(matlab_class: str) -> Unreadable:
    advice = {"string": "cellstr(...)", "categorical": "cellstr(...)", "table": "table2array(...)"}
    instead = advice.get(matlab_class, "a matrix or a cell array of texts")
    return Unreadable(f"is a MATLAB {matlab_class}, which only MATLAB can read: save {instead} instead")
