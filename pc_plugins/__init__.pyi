"""The public API. This stub is the one list of it: __init__.py imports each name from here on first use."""

from .comparison import compare as compare
from .comparison import fit as fit
from .comparison import render as render
from .comparison import save_report as save_report
from .errors import Error as Error
from .errors import InputError as InputError
from .errors import PatchError as PatchError
from .errors import PluginError as PluginError
from .files.predictions import predict as predict
from .files.scores import load_scores as load_scores
from .files.scores import save_scores as save_scores
from .files.tables import load_class_mix as load_class_mix
from .files.tensors import load_correction as load_correction
from .files.tensors import load_weights as load_weights
from .files.tensors import save_correction as save_correction
from .hooks.adapter import Adapter as Adapter
from .hooks.adapter import Batches as Batches
from .hooks.adapter import Rewrite as Rewrite
from .hooks.calls import Calls as Calls
from .hooks.launch import Launch as Launch
from .hooks.patch import patch as patch
from .hooks.registry import register as register
from .hooks.registry import unregister as unregister
from .hooks.shims import cpu_fallback as cpu_fallback
from .hooks.shims import visible_gpus as visible_gpus
from .hooks.specs import hookimpl as hookimpl
from .hooks.tap import Tap as Tap
from .images.features import features as features
from .methods.correction import Correction as Correction
from .methods.zla import ZLA as ZLA
from .methods.zla import ZLALoss as ZLALoss
from .reports.figures import save_figures as save_figures
from .reports.gate import Rule as Rule
from .reports.gate import against_baseline as against_baseline
from .reports.report import Report as Report
from .reports.report import load_reports as load_reports
from .runner.finder import Finder as Finder
from .runner.finder import find as find
from .runner.repos import upstream as upstream
from .runner.run import run as run
from .scores.scores import Scores as Scores
from .training.classifiers import load_classifier as load_classifier
from .training.recipe import Recipe as Recipe
from .training.train import train as train

__version__: str
