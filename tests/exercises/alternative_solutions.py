"""A second correct answer to each exercise, implemented differently from the printed solution."""

import csv
import io
import math
import re
import zlib
from collections import Counter
from copy import deepcopy

import sacrebleu
import torch
import torch.nn.functional as F
from torch import nn

from annotated_transformer.data.batches import shift_right
from annotated_transformer.data.token_sequences import TokenSequences
from annotated_transformer.data.tokenizer import EOS, SOS, build_normalizer
from annotated_transformer.learning.loss import smoothed_loss
from annotated_transformer.learning.optimiser import paper_schedule, set_learning_rate
from annotated_transformer.learning.step import train_step
from annotated_transformer.model.attention import scaled_dot_product_attention
from annotated_transformer.model.embeddings import Embedding
from annotated_transformer.model.layers import FeedForward
from annotated_transformer.model.masks import causal_mask, padding_mask
from annotated_transformer.model.multi_head import MultiHeadAttention
from annotated_transformer.plotting.style import draw_heatmap

my_attention, my_causal_mask, my_padding_mask = scaled_dot_product_attention, causal_mask, padding_mask
my_smoothed_loss = smoothed_loss
MyEmbedding, MyFeedForward = Embedding, FeedForward


def my_multi_head(queries, keys, values, head_count):
    d_k, remainder = divmod(queries.size(-1), head_count)
    if remainder:
        raise ValueError(f"{head_count} does not divide {queries.size(-1)}")
    heads = zip(*(x.split(d_k, dim=-1) for x in (queries, keys, values)))
    return torch.cat([F.scaled_dot_product_attention(*head) for head in heads], dim=-1)


def my_positions(length, d_model, dtype=torch.float32):
    table = torch.zeros(length, d_model, dtype=dtype)
    for position in range(length):
        for column in range(d_model):
            sinusoid = math.cos if column % 2 else math.sin
            table[position, column] = sinusoid(position * math.exp(-math.log(1e4) * (column - column % 2) / d_model))
    return table


def my_layer_norm(x):
    return torch.nn.LayerNorm(x.size(-1))(x)


def my_add_and_norm(x, sublayer, dropout, training):
    return my_layer_norm(x + torch.nn.Dropout(dropout).train(training)(sublayer(x)))


def my_load(model, saved):
    for name, parameter in model.named_parameters():
        parameter.data = saved[name]


def my_split(pairs):
    splits = [], []
    for source, target in pairs:
        splits[zlib.crc32(source.encode()) % 5 == 0].append([source, target])
    return splits


def my_read_table(text):
    return list(csv.reader(io.StringIO(text), delimiter="\t", quoting=csv.QUOTE_NONE))


def my_pair_lines(english, french):
    counts = english.count("\n"), french.count("\n")
    if len(set(counts)) > 1:
        raise ValueError(counts)
    return [pair for pair in zip(re.findall("(.*)\n", english), re.findall("(.*)\n", french)) if "" not in pair]


def my_known_words(train, sentence):
    vocabulary, words = (build_normalizer().normalize_str(text).split(" ") for text in (" ".join(train), sentence))
    return [word if word in vocabulary else "[UNK]" for word in words]


def my_detokenise(tokens):
    return " ".join("".join(tokens).split("▁")[1:])


def my_batch(targets, limit):
    labels = TokenSequences.from_lists([[*ids, EOS] for ids in targets if len(ids) <= limit]).to_padded_tensor()
    return shift_right(labels).where(labels > 0, EOS), labels  # the input is ignored where the label is PAD


def my_schedule(step, steps, d_model):
    warmup = steps // 25
    return paper_schedule(step, d_model, warmup) * math.sqrt(warmup / 4000)


def my_accumulate(objective, batches):
    for batch in batches:
        objective(batch).backward()
    for parameter in objective.parameters():
        parameter.grad /= sum(int((batch.labels > 0).sum()) for batch in batches)


def my_resume(start, stop, rate, order):
    batches = sum(map(order, range(stop)), [])
    return [[rate(step), batch] for step, batch in enumerate(batches)][start:stop]


def my_cached_step(x, cache, table):
    cache = torch.vstack([cache, x + table[cache.size(0)]])
    return (cache[-1:] @ cache.T / math.sqrt(x.size(1))).softmax(1) @ cache, cache


def my_beam_search(tables, limits, beam_size):
    def search_sentence(table, limit):
        tokens, scores, best = torch.tensor([[SOS]]), torch.zeros(1), ([], -math.inf)
        for step in range(limit):
            candidates = (scores[:, None] + table[tokens[:, -1]]).flatten()
            scores, indices = candidates.topk(min(beam_size, len(candidates)))
            tokens = torch.cat([tokens[indices // len(table)], indices[:, None] % len(table)], dim=1)
            finished = (tokens[:, -1] == EOS) | (step == limit - 1)
            best = max(
                [best, *zip(tokens[finished, 1:].tolist(), scores[finished])], key=lambda hypothesis: hypothesis[1]
            )
            tokens, scores = tokens[~finished], scores[~finished]
        return best

    return [search_sentence(table - table.logsumexp(1, keepdim=True), limit) for table, limit in zip(tables, limits)]


def my_bleu(translations, references):
    return sacrebleu.corpus_bleu([*map(my_detokenise, translations)], [[*map(my_detokenise, references)]]).score


def my_translate_lines(translate, lines):
    return [translation * bool(line.split()) for line, translation in zip(lines, translate(lines))]


def my_orthogonalise(x):
    x = x / (torch.linalg.matrix_norm(x, 2) + 1e-12)
    for _ in range(20):
        x = 1.5 * x - 0.5 * x @ x.T @ x
    return x


def my_bits_per_byte(log_probs, labels, byte_count):
    return sum(-row[label].exp().log2() for row, label in zip(log_probs, labels)) / byte_count


def my_top_p(probabilities, top_p):
    kept = torch.zeros_like(probabilities)
    for index in probabilities.argsort(descending=True):
        if kept.sum() < top_p:
            kept[index] = probabilities[index]
    return kept / kept.sum()


def my_draw(ax, weights, source, hypothesis, reference):
    draw_heatmap(ax, weights, hypothesis, source)


def my_mean_map(model, ids):
    weights = deepcopy(model).eval()(ids)
    return sum(weights) / len(weights)


class MyMultiHeadAttention(nn.Module):
    def __init__(self, width, head_count):
        super().__init__()
        self.shape = head_count, width // head_count
        for name in ("w_o", "w_v", "w_k", "w_q"):
            self.add_module(name, nn.Linear(width, width))

    def forward(self, queries, keys, mask=None):
        q, k, v = (x.unflatten(2, self.shape) for x in (self.w_q(queries), self.w_k(keys), self.w_v(keys)))
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(self.shape[1])
        weights = (scores if mask is None else scores.masked_fill(~mask, -math.inf)).softmax(-1)
        return self.w_o(torch.einsum("bhqk,bkhd->bqhd", weights, v).flatten(2)), weights


class MyEncoderLayer(nn.Module):
    def __init__(self, d_model, heads, d_ff, dropout, pre_norm):
        super().__init__()
        self.feed_norm, self.self_norm = nn.LayerNorm(d_model), nn.LayerNorm(d_model)
        self.self_attention, self.feed_forward = MultiHeadAttention(d_model, heads), FeedForward(d_model, d_ff)
        self.rate, self.pre_norm = dropout, pre_norm

    def run_sublayers(self, x, *sublayers):
        for norm, sublayer in [*sublayers, (self.feed_norm, lambda hidden: [self.feed_forward(hidden)])]:
            x = x + F.dropout(sublayer(norm(x) if self.pre_norm else x)[0], self.rate, self.training)
            x = x if self.pre_norm else norm(x)
        return x

    def forward(self, x, mask):
        return self.run_sublayers(x, (self.self_norm, lambda hidden: self.self_attention(hidden, hidden, mask)))


class MyDecoderLayer(MyEncoderLayer):
    def __init__(self, d_model, heads, *arguments):
        super().__init__(d_model, heads, *arguments)
        self.cross_attention, self.cross_norm = MyMultiHeadAttention(d_model, heads), nn.LayerNorm(d_model)

    def forward(self, x, memory, tgt_mask, src_mask):
        return self.run_sublayers(
            x,
            (self.self_norm, lambda hidden: self.self_attention(hidden, hidden, tgt_mask)),
            (self.cross_norm, lambda hidden: self.cross_attention(hidden, memory, src_mask)),
        )


class MyTransformer(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.pre_norm, self.projection = config.pre_norm, nn.Linear(config.d_model, config.tgt_vocab_size, bias=False)
        for side, stack, layer_type in [("src", "encoder", MyEncoderLayer), ("tgt", "decoder", MyDecoderLayer)]:
            vocab_size, layer_count = getattr(config, f"{side}_vocab_size"), getattr(config, f"{stack}_layers")
            embedding = Embedding(vocab_size, config.d_model, config.dropout, config.max_positions)
            if config.tie_weights and vocab_size == config.tgt_vocab_size:
                embedding.tokens.weight = self.projection.weight
            layer = layer_type(config.d_model, config.heads, config.d_ff, config.dropout, config.pre_norm)
            self.add_module(f"{side}_embedding", embedding)
            self.add_module(f"{stack}_layers", nn.ModuleList(deepcopy(layer) for _ in range(layer_count)))
            self.add_module(f"{stack}_norm", nn.LayerNorm(config.d_model))  # unused without pre_norm
        for parameter in filter(lambda parameter: parameter.dim() > 1, self.parameters()):
            nn.init.xavier_uniform_(parameter)

    def run_stack(self, layers, norm, x, *arguments):
        for layer in layers:
            x = layer(x, *arguments)
        return norm(x) if self.pre_norm else x

    def forward(self, src, tgt):
        masks = causal_mask(tgt.size(1)) & padding_mask(tgt), padding_mask(src)
        memory = self.run_stack(self.encoder_layers, self.encoder_norm, self.src_embedding(src), masks[1])
        states = self.run_stack(self.decoder_layers, self.decoder_norm, self.tgt_embedding(tgt), memory, *masks)
        return F.log_softmax(self.projection(states), -1)


def my_bpe_merges(word_counts, merge_count):
    words, merges = [" ".join(word) for word in Counter(word_counts).elements()], []
    while len(merges) < merge_count:
        pairs = Counter(sorted(pair for word in words for pair in zip(word.split(), word.split()[1:])))
        if not pairs:
            break
        merges.append(list(pairs.most_common(1)[0][0]))
        words = [re.sub(rf"\b{' '.join(merges[-1])}\b", "".join(merges[-1]), word) for word in words]
    return merges


def my_train(model, batches, optimizer, schedule):
    def compute_loss(batch):
        return smoothed_loss(model.train()(batch.src, batch.tgt), batch.labels)

    losses = []
    for batch in batches:
        set_learning_rate(optimizer, schedule(len(losses) + 1))
        losses.append(train_step(compute_loss, [batch], [optimizer]))
    return losses


def my_greedy_search(model, src, max_length):
    def search_sentence(source):
        ids = [SOS]
        while ids[-1] != EOS and len(ids) <= max_length:
            ids.append(int(model(source[source > 0][None], torch.tensor([ids]))[0, -1].argmax()))
        return ids[1:]

    return [search_sentence(source) for source in src]


def my_rms_norm(x, gain, eps):
    return gain * x * (torch.einsum("...d,...d", x, x)[..., None] / len(gain) + eps) ** -0.5


def my_rotary(x, positions):
    angles = torch.outer(positions.float(), torch.logspace(0, -4, x.size(-1) // 2 + 1)[:-1]).repeat(1, 2)
    first, second = x.chunk(2, dim=-1)
    return x * angles.cos() + torch.cat([-second, first], dim=-1) * angles.sin()


def my_split_qkv(weight):
    return list(weight.unflatten(1, (3, -1)).permute(1, 2, 0))


def my_induction_score(weights, ids):
    matches = F.pad(ids[:, None] == ids[:-1], (1, 0)).tril()
    return (weights * matches).sum(-1)[..., matches.any(-1)].mean(-1)
