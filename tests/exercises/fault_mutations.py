"""Mutations of the printed solutions. Each implements a known fault differently from the task's own version of it."""

# For each exercise: a substring of the diagnosis, then the (old, new) replacements that introduce the fault.
FILL = "scores.masked_fill(~mask, torch.finfo(scores.dtype).min)"
ZERO = "weights = weights * mask"
SPLIT = "x.reshape(batch, -1, heads, d_model // heads).transpose(1, 2)"
MERGE = "output.transpose(1, 2)"
EXPONENT = "column // 2 * 2 / d_model"
CAUSAL = "position[None, :] <= position[:, None]"
UPDATE = "nn.functional.dropout(sublayer(x), dropout, training)"
NORM = "nn.functional.layer_norm(x + update, x.shape[-1:])"
KEPT = "[ids for ids in targets if len(ids) <= limit]"
TARGET = "(1 - smoothing) * F.one_hot(labels, vocab_size) + smoothing / vocab_size"
JOIN = '"".join(tokens).replace("▁", " ")'
SCORE = "BLEU().corpus_score("
LINES = "translations = iter(translate([line for line in lines if line.strip()]))"

FAULT_MUTATIONS = {
    "my_attention": [
        ("Return two tensors", "return weights @ v, weights", "return weights @ v"),
        ("softmax runs over queries, not keys", "dim=-1", "dim=-2"),
        ("softmax runs over queries, not keys", "dim=-1", "dim=0", " / q.size(-1) ** 0.5", ""),
        ("not scaled", " / q.size(-1) ** 0.5", ""),
        ("should be its square root", " ** 0.5", ""),
        ("width of the values", "q.size(-1) ** 0.5", "v.size(-1) ** 0.5"),
        ("over a leading axis", "dim=-1", "dim=1"),
        ("fails on a batch", "k.transpose(-2, -1)", "k.t()"),
        ("True means may attend; yours is inverted", "~mask", "mask", ZERO, "pass"),
        ("True means may attend; yours is inverted", FILL, "scores - 1e9 * mask", ZERO, "pass"),
        ("True means may attend; yours is inverted", "~mask", "mask"),
        ("no effect", f"scores = {FILL}", FILL, ZERO, "pass"),
        ("after the softmax", FILL, "scores"),
        ("exp(0) is 1", FILL, "scores * mask", ZERO, "pass"),
        ("exp(0) is 1", FILL, "scores + mask", ZERO, "pass"),
        ("gives NaN", FILL, "scores.masked_fill(~mask, -math.inf)"),
        ("attends to the very keys", ZERO, "pass"),
        ("still in the gradients", FILL, "scores + mask.to(q.dtype).log()", ZERO, "weights = weights.nan_to_num()"),
        ("-1e9", "torch.finfo(scores.dtype).min", "-1e9"),
        ("-1e9", FILL, "scores + ~mask * -1e9"),
        ("change q in place", "    return", "    q.data.zero_()\n    return"),
    ],
    "my_multi_head": [
        ("is a transpose missing? Splitting", SPLIT, "x.view(batch, heads, x.size(1), -1)"),
        ("only to itself: is a transpose missing?", SPLIT, "x.unflatten(2, (heads, -1))", MERGE, "output"),
        ("is a transpose missing? The split is right", MERGE, "output"),
        ("root of d_model", "attention(q,", "attention(q * (q.size(-1) / d_model) ** 0.5,"),
        ("odd width", "    if d_model", "    assert d_model % 2 == 0\n    if d_model"),
        ("as many keys", "batch, _,", "batch, n,", "batch, -1, heads", "batch, n, heads"),
        ("names both numbers", "if d_model % heads", "if False"),
        ("names both numbers", " between {heads} heads", ""),
    ],
    "my_positions": [
        ("cosine has the wrong exponent", EXPONENT, "column / d_model"),
        ("cosine has the wrong exponent", EXPONENT, "2 * column / d_model"),
        ("twice too large", EXPONENT, f"2 * ({EXPONENT})"),
        ("should be 2i", EXPONENT, "column // 2 / d_model"),
        ("should alternate", ".to(dtype)", "[:, (column % 2).argsort(stable=True)]"),
        ("ignore dtype", ".to(dtype)", ""),
        ("sine comes first", "angle.sin(), angle.cos()", "angle.cos(), angle.sin()"),
        ("count from 1", "arange(length)", "arange(1, length + 1)"),
        ("odd width", "arange(d_model)", "arange(d_model // 2 * 2)"),
        ("overflows", f"10_000 ** ({EXPONENT})", "(1e4 ** (column // 2 * 2)) ** (1 / d_model)"),
        ("half precision", "angle.sin(), angle.cos()", "angle.to(dtype).sin(), angle.to(dtype).cos()"),
        ("half precision", "arange(length)", "arange(length, dtype=dtype)"),
    ],
    "my_causal_mask": [
        ("must be boolean", CAUSAL, "torch.ones(length, length).tril()"),
        ("yours is inverted", "<=", ">"),
        ("yours is inverted", CAUSAL, "torch.ones(length, length).tril() == 0"),
        ("is transposed", "<=", ">="),
        ("Keep the diagonal", "<=", "<"),
        ("future leaks", CAUSAL, f"{CAUSAL} + 1"),
        ("future leaks", CAUSAL, "torch.full((length, length), True)"),
    ],
    "my_padding_mask": [
        ("must be boolean", "(ids != PAD)", "(ids != PAD).int()"),
        ("yours is inverted", "!=", "=="),
        ("wrong axis", ".unsqueeze(2)", ""),
        ("wrong axis", ".unsqueeze(1).unsqueeze(2)", ""),
        ("wrong axis", "unsqueeze(1)", "unsqueeze(0)"),
        ("padded queries", "unsqueeze(2)", "unsqueeze(3)"),
    ],
    "my_layer_norm": [
        ("unbiased", ", correction=0", ""),
        ("its square root", ".sqrt()", ""),
        ("mix different tokens", "dim=-1", "dim=0"),
        ("mix different tokens", "dim=-1", "dim=None"),
        ("inside the square root", "(variance + 1e-5).sqrt()", "(variance.sqrt() + 1e-5)"),
        ("inside the square root", " + 1e-5", ""),
    ],
    "my_add_and_norm": [
        ("pre-norm", "sublayer(x)", "sublayer(nn.LayerNorm(x.size(-1))(x))", NORM, "x + update"),
        ("normalise only the update", NORM, "x + nn.LayerNorm(x.size(-1))(update)"),
        ("residual connection is missing", "x + update", "update"),
        ("cannot be turned off", UPDATE, "nn.Dropout(0.1)(sublayer(x))"),
        ("cannot be turned off", "(x), dropout,", "(x), dropout or 0.1,"),
        ("stays on", UPDATE, "nn.Dropout(dropout)(sublayer(x))"),
        ("mixes different tokens", "x.shape[-1:]", "x.shape"),
        ("never apply dropout", UPDATE, "sublayer(x)"),
        ("divided by 1 - dropout", UPDATE, "sublayer(x) * (torch.rand_like(x) >= dropout * training)"),
        ("residual path too", "dropout(sublayer(x)", "dropout(x + sublayer(x)", "x + update", "update"),
    ],
    "my_load": [
        ("have not changed", ".copy_(values)", ".clone().copy_(values)"),
        (
            "tying is lost",
            "model.get_parameter(name).copy_(values)",
            "model.load_state_dict({name: values}, strict=False, assign=True)",
        ),
    ],
    "my_split": [
        ("from call to call", "Random(0)", "__import__('random')"),
        (
            "both sides",
            "if pair[0] not in held_out]",
            "if pair not in pairs[::5]]",
            "[pair for pair in pairs if pair[0] in held_out]",
            "pairs[::5]",
        ),
        ("Python restarts", "sorted(", "list("),
        (
            "Python restarts",
            "set(Random(0).sample(sources, len(sources) // 5))",
            "[s for s in sources if hash(s) % 5 == 0]",
        ),
    ],
    "my_read_table": [
        ("quotation marks", "line.split", "line.replace('\"', '').split"),
        ("Every cell is text", 'line.split("\\t")', 'int(c) if c.isdigit() else c for c in line.split("\\t")'),
        ("Every cell is text", 'line.split("\\t")', 'None if c == "NA" else c for c in line.split("\\t")'),
    ],
    "my_pair_lines": [
        ("its own pair", '.split("\\n")[:-1]', '.replace("\\n\\n", "\\n").strip().split("\\n")'),
        ("U+2028", '.split("\\n")[:-1]', ".splitlines()"),
        ("both counts", "len(sources) != len(targets)", "False"),
    ],
    "my_known_words": [
        ("training text only", "text in train", "text in [*train, sentence]"),
        (
            "are dropped",
            "return [",
            "return [word for word in [",
            "(sentence)]",
            '(sentence)] if word != "[UNK]"]',
        ),
        ("Unicode variants", 'unicodedata.normalize("NFC", text)', "text"),
        ("Unicode variants", ".split()", '.split(" ")'),
        ("Unicode variants", '.replace("’", "\'")', ""),
        (
            "capped",
            "text in train",
            "text, _ in Counter(' '.join(train).split(' ')).most_common(30_000)",
        ),
    ],
    "my_detokenise": [
        ("still there", '.replace("▁", " ")', ""),
        ("between all the tokens", JOIN, '" ".join(token.strip("▁") for token in tokens)'),
        ("at the start", ".strip()", ""),
        ("wrong for French", ".strip()", '.strip().replace("-", " - ")'),
    ],
    "my_batch": [
        ("not shifted", "torch.tensor(tgt)", "torch.tensor(labels)"),
        ("begin with [SOS]", "[SOS] + ids", "[PAD] + ids"),
        ("no [EOS]", "[EOS]", "[PAD]"),
        ("exactly the limit", "<= limit", "< limit"),
        ("pad to the limit", "max(len(ids) for ids in kept)", "limit"),
        ("after the padding", "[EOS] + [PAD] * (width - len(ids))", "[PAD] * (width - len(ids)) + [EOS]"),
        ("raises an exception", KEPT, "targets\n    assert max(map(len, targets)) <= limit"),
        ("is truncated", KEPT, "[ids[:limit] for ids in targets]"),
        (
            "is truncated",
            KEPT,
            "targets",
            "torch.tensor(tgt), torch.tensor(labels)",
            "torch.tensor([tgt, labels])[..., :limit]",
        ),
    ],
    "my_smoothed_loss": [
        ("sign is wrong", "-(target", "(target"),
        ("return a mean", "PAD].sum()", "PAD].mean()"),
        ("no effect", TARGET, "F.one_hot(labels, vocab_size)"),
        (
            "wrong tokens only",
            TARGET,
            "torch.where(F.one_hot(labels, vocab_size) == 1, 1 - smoothing, smoothing / (vocab_size - 1))",
        ),
        (
            "its even share",
            TARGET,
            "torch.where(F.one_hot(labels, vocab_size) == 1, 1 - smoothing, smoothing / vocab_size)",
        ),
        ("whole of the smoothing", " / vocab_size", ""),
        ("Padding is counted", "[labels != PAD]", ""),
    ],
    "my_schedule": [
        ("falls and then rises", "min(", "max("),
        ("never ends", "0.04 * steps", "4000"),
        ("peak is too high", "d_model * 4000", "d_model * warmup"),
    ],
    "my_accumulate": [
        ("no gradient", ".backward()", ""),
        ("never divide", " / token_count", ""),
        ("counts the padding", "batch.token_count", "batch.labels.numel()"),
        ("batches, not tokens", "/ token_count", "/ batch.token_count"),
        ("last batch", "        (obj", "        objective.zero_grad()\n        (obj"),
    ],
    "my_resume": [
        ("same order", "order(epoch)", "order(0)"),
        ("restarts your schedule", "rate(step)", "rate(len(steps))"),
        ("restarts your shuffle", "divmod(step,", "divmod(step - start,"),
    ],
    "my_cached_step": [
        ("position 0", "table[len(cache)]", "table[0]"),
        ("one too late", "len(cache)", "len(cache) + 1"),
        ("only key 0", "cache, cache)", "cache, cache, is_causal=True)"),
        ("only key 0", "cache, cache)", "cache, cache, torch.ones(1, len(cache)).tril().bool())"),
        ("attend to itself", "cache, cache)", "cache[:-1], cache[:-1])"),
    ],
    "my_beam_search": [
        ("raw logits", "table.log_softmax(dim=-1)", "table"),
        ("greedy search", "[:width]", "[:1]"),
        ("drop finished", "finished + beams", "beams + [beam for beam in finished if len(beam[0]) > limit]"),
        ("drop finished", "finished + beams", "beams"),
        ("first hypothesis to finish", "max(finished + beams, key=lambda beam: beam[1])", "(finished or beams)[0]"),
        ("depends on its batch", "range(limit)", "range(max(limits))"),
        (
            "depends on its batch",
            "results = []",
            "results, finished = [], []",
            "beams, finished = [([SOS], 0.0)], []",
            "beams = [([SOS], 0.0)]",
        ),
    ],
    "my_bleu": [
        ("one more list", SCORE, f"(lambda hyps, refs: {SCORE}hyps, refs[0]))("),
        ("from 0 to 100", "]).score", "]).score / 100"),
        ("only the first sentence", SCORE, f"(lambda hyps, refs: {SCORE}hyps, list(zip(*refs))))("),
        (
            "average the sentences",
            "]).score",
            "])",
            SCORE,
            f"(lambda hyps, refs: sum({SCORE}[h], [[r]]).score for h, r in zip(hyps, *refs)) / len(hyps))(",
        ),
        ("swapped", SCORE, f"(lambda hyps, refs: {SCORE}refs[0], [hyps]))("),
        ("on tokens", JOIN, '" ".join(tokens)'),
        ("on tokens", '"".join', '" ".join'),
    ],
    "my_translate_lines": [
        ("raises an exception", "in lines if line.strip()", "in lines if line[0] != ' '"),
        ("hallucinates", LINES, "return translate(lines)"),
        ("shifts", "    return [", "    return list(translations)\n    ["),
    ],
    "my_orthogonalise": [
        ("do not scale", "x / x.norm().clamp(min=1e-7)", "x"),
        ("diverges", "x.norm()", "x.norm(dim=1).max()"),
        ("gives NaN", ".clamp(min=1e-7)", ""),
    ],
    "my_draw": [
        ("axes are swapped", "weights.numpy()", "weights.numpy().T"),
        ("axes are swapped", "xticks", "ticks_", "yticks", "xticks", "ticks_", "yticks"),
        ("with the reference", "), written,", "), reference,"),
        ("the decoder's input", "), written,", "), ['[SOS]', *written[:-1]],"),
        ("dollar signs", "source, parse_math=False", "source"),
    ],
    "my_mean_map": [
        ("sum over the heads", ".mean(", ".sum("),
        ("8 heads only", ".mean(dim=0)", ".sum(dim=0) / 8"),
        ("8 heads only", "weights.mean", "torch.stack([weights[head] for head in range(8)]).mean"),
        ("dropout on", "model.eval()", "pass"),
        ("training mode", "model.train(was_training)", "pass"),
        ("training mode", "train(was_training)", "train()"),
    ],
}
