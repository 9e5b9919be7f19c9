"""The Transformer of "Attention Is All You Need", exported from the notebooks that explain it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .analysis.attention_plots import plot_attention as plot_attention
    from .analysis.attention_plots import save_attention as save_attention
    from .analysis.attention_plots import view_attention as view_attention
    from .errors import UserError as UserError
    from .exercises.checker import check as check
    from .exercises.model_checker import check_model as check_model
    from .inference.translator import Translator as Translator
    from .language_model.interface import LanguageModel as LanguageModel
    from .language_model.text_run import train_language_model as train_language_model
    from .model.attention import scaled_dot_product_attention as scaled_dot_product_attention
    from .model.embeddings import sinusoidal_encoding as sinusoidal_encoding
    from .model.transformer import ModelConfig as ModelConfig
    from .model.transformer import Transformer as Transformer
    from .training.run import train as train

# Each name is imported on first access, so that `--help` does not import PyTorch. `__lazy_modules__` would do this on
# Python 3.15, but the older interpreters of hosted notebooks ignore it.
_NAMES_BY_MODULE = {
    "analysis.attention_plots": ["plot_attention", "save_attention", "view_attention"],
    "errors": ["UserError"],
    "exercises.checker": ["check"],
    "exercises.model_checker": ["check_model"],
    "inference.translator": ["Translator"],
    "language_model.interface": ["LanguageModel"],
    "language_model.text_run": ["train_language_model"],
    "model.attention": ["scaled_dot_product_attention"],
    "model.embeddings": ["sinusoidal_encoding"],
    "model.transformer": ["ModelConfig", "Transformer"],
    "training.run": ["train"],
}
__all__ = sorted(name for names in _NAMES_BY_MODULE.values() for name in names)


def __getattr__(name: str) -> Any:
    for module_name, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f".{module_name}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
