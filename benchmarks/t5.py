"""Score google-t5/t5-small on a corpus's English-French test set: `python -m benchmarks.t5 SOURCE`."""

import sys

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from annotated_transformer.inference.scores import score
from annotated_transformer.support.sources import read_pairs

MODEL_ID, PROMPT, BATCH_SIZE = "google-t5/t5-small", "translate English to French: ", 50


@torch.inference_mode()
def main(source: str) -> None:
    pairs = read_pairs(source, split="test")
    pairs = pairs.select(sorted(range(len(pairs)), key=lambda index: len(pairs.sources[index])))
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL_ID), AutoModelForSeq2SeqLM.from_pretrained(MODEL_ID)
    translations: list[str] = []
    for start in range(0, len(pairs), BATCH_SIZE):
        prompts = [PROMPT + text for text in pairs.sources[start : start + BATCH_SIZE]]
        inputs = tokenizer(prompts, padding=True, return_tensors="pt")
        ids = model.generate(
            **inputs, num_beams=4, early_stopping=True, max_new_tokens=2 * inputs.input_ids.size(1) + 10
        )
        translations += tokenizer.batch_decode(ids, skip_special_tokens=True)
    print(score(translations, pairs.targets))


if __name__ == "__main__":
    main(sys.argv[1])
