"""The bundled model gives the same results on a GPU as on the CPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from annotated_transformer import Translator, save_attention
from annotated_transformer.analysis import heads
from annotated_transformer.data.toy import toy_pairs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
SOURCES = [source for source, _ in toy_pairs("test")[:60]] + ["Zorblax paid 4817 francs.", "I like 寿司.", ""]


@pytest.fixture(scope="module")
def translators():
    return {name: Translator.load(device=name) for name in ("cuda", "cpu")}


@pytest.mark.parametrize("beam_size", [1, 4])
def test_translations_match_the_cpu(translators, beam_size):
    assert translators["cuda"].translate(SOURCES, beam_size) == translators["cpu"].translate(SOURCES, beam_size)


def test_two_threads_translate_at_once(translators):
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(translators["cuda"].translate, [SOURCES] * 2))
    assert results == [translators["cpu"].translate(SOURCES)] * 2


def test_attention_maps_are_on_the_cpu_and_can_be_plotted(translators, tmp_path):
    maps = translators["cuda"].attention(SOURCES[0])
    save_attention(maps, tmp_path / "map.png", layer=0)
    torch.testing.assert_close(maps.cross, translators["cpu"].attention(SOURCES[0]).cross, rtol=0, atol=1e-4)


def test_head_ablation_matches_the_cpu(translators):
    results = []
    for translator in translators.values():
        with heads.switched_off(translator.model, "cross", layer=1):
            results.append(translator.translate(SOURCES[:5], beam_size=1))
    assert results[0] == results[1]


def test_model_saved_from_the_gpu_loads_on_the_cpu(translators, tmp_path):
    translators["cuda"].save(tmp_path)
    assert Translator.load(tmp_path, "cpu").translate(SOURCES[:5]) == translators["cpu"].translate(SOURCES[:5])


def test_largest_search_batch_fits_in_16_gb(translators):
    torch.cuda.reset_peak_memory_stats()
    translators["cuda"].translate([" ".join(["cat"] * 340)] * 100)
    assert torch.cuda.max_memory_allocated() < 14e9
