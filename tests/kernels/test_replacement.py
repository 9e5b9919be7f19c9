"""`replace_modules` swaps modules of exactly one class."""

from torch import nn

from annotated_transformer.kernels.replacement import replace_modules


def test_subclass_is_not_replaced():
    class CustomDropout(nn.Dropout):
        pass

    model = nn.Sequential(nn.Dropout(), CustomDropout())
    with replace_modules(model, nn.Dropout, lambda dropout: nn.Identity()):
        assert list(map(type, model)) == [nn.Identity, CustomDropout]


def test_replacement_inherits_evaluation_mode():
    model = nn.Sequential(nn.Dropout()).eval()
    with replace_modules(model, nn.Dropout, lambda dropout: nn.Identity()):
        assert not model[0].training


def test_restored_module_follows_a_mode_change_made_inside_the_block():
    model = nn.Sequential(nn.Dropout())
    with replace_modules(model, nn.Dropout, lambda dropout: nn.Identity()):
        model.eval()
    assert not model[0].training
