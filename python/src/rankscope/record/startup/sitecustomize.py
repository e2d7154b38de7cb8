"""`--capture torch` puts this folder on PYTHONPATH, so every Python that the job starts runs this.

That includes old ones, so the syntax here is also Python 2's.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]

if sys.version_info >= (3, 10):  # noqa: UP036
    try:
        from importlib.machinery import SourceFileLoader

        _path = os.path.join(os.path.dirname(_here), "finder.py")
        _finder = type(sys)("_rankscope_finder")
        _finder.__file__ = _path
        SourceFileLoader(_finder.__name__, _path).exec_module(_finder)
        _finder.install()
    except Exception as _error:
        sys.stderr.write("rankscope: PyTorch is not captured: " + repr(_error) + "\n")

# Now the one that this file hides. Where there is none, Python expects the ImportError.
_this = sys.modules.pop("sitecustomize", None)
__import__("sitecustomize")
