"""Each method as loops over its equations. A clip is ``(time, row, col, dim)`` tokens or ``(time, dim)`` frames."""

import math
from itertools import combinations, product

import torch


def linear(layer, x):
    return layer.weight @ x + layer.bias


def mlp(layers, x):
    for layer in list(layers)[:-1:2]:
        x = linear(layer, x).clamp_min(0)
    return linear(layers[-1], x)


def layer_norm(layer, x):
    return (x - x.mean()) / ((x - x.mean()).square().mean() + 1e-5).sqrt() * layer.weight + layer.bias


def tmixer(neck, clip):
    out = clip.new_zeros(neck.out_frames, *clip.shape[1:])
    for row, col in product(range(clip.shape[1]), range(clip.shape[2])):
        u = torch.stack([f + mlp(neck.mix_frames, f) for f in clip[:, row, col].T]).T
        v = torch.stack([x + mlp(neck.mix_channels, x) for x in u])
        y = torch.stack([mlp(neck.merge_frames, x) for x in v.T]).T
        out[:, row, col] = torch.stack([x + mlp(neck.merge_channels, x) for x in y])
    return out


def with_cpe(head, clip):
    out, (rows, cols) = clip.clone(), clip.shape[1:3]
    if head.cpe is not None:
        out += head.cpe.bias
        for row, col, down, right in product(range(rows), range(cols), (-1, 0, 1), (-1, 0, 1)):
            if 0 <= row + down < rows and 0 <= col + right < cols:
                out[:, row, col] += head.cpe.weight[:, 0, down + 1, right + 1] * clip[:, row + down, col + right]
    return out.flatten(1, 2)


def attend(cross, token, others):
    """Return the weights over ``others``, and the residual."""

    def key(x):
        return layer_norm(cross.key_norm, linear(cross.key, x))

    scores = torch.stack([(key(token) @ key(other) / math.sqrt(cross.key_dim)).exp() for other in others])
    weights = scores / scores.sum()
    prototype = sum(weight * linear(cross.value, other) for weight, other in zip(weights, others, strict=True))
    return weights, prototype - linear(cross.value, token)


def sca(head, query, clips):
    query, clips, total = with_cpe(head, query), [with_cpe(head, clip) for clip in clips], 0
    for patch in range(query.shape[1]):
        rs = [attend(head.cross, query[i, patch], [x for c in clips for x in c[i]])[1] for i in range(len(query))]
        mean_square = sum(r @ r for r in rs) / len(rs)
        total += mean_square if head.distance == "per_frame" else (sum(rs) / len(rs)).square().sum()
    return -total / query.shape[1]


def cos(x, y):
    return x @ y / (x.norm() * y.norm() + 0.01)


def frame_distances(query, clip):
    return [[float(1 - cos(x, y)) for y in clip] for x in query]


def pn(head, query, clips):
    if head.distance == "cosine":
        return sum(cos(query.mean(0), clip.mean(0)) for clip in clips) / len(clips)
    return -(query.mean(0) - sum(clip.mean(0) for clip in clips) / len(clips)).square().sum()


def otam_path(d, smoothing=0.1):
    def smin(*xs):
        return min(xs) - smoothing * math.log(sum(math.exp((min(xs) - x) / smoothing) for x in xs))

    e, last = [[0, *row, 0] for row in d], len(d[0]) + 1
    g = [[0.0] * (last + 1) for _ in d]
    for row, m in product(range(len(d)), range(1, last + 1)):
        moves = [g[row][m - 1]] + [g[row - 1][m - 1]] * (row > 0) + [g[row - 1][m]] * (row > 0 and m in (1, last))
        g[row][m] = e[row][m] + smin(*moves)
    return g[-1][-1]


def otam(head, query, clips):
    return -sum(otam_path(frame_distances(query, c)) + otam_path(frame_distances(c, query)) for c in clips) / len(clips)


def bimhm(head, query, clips):
    clips = [sum(clips) / len(clips)] if head.average_support else clips
    return -sum(sum(map(min, frame_distances(query, c) + frame_distances(c, query))) for c in clips) / len(clips)


def with_positions(x):
    out = x.clone()
    for i, j in product(range(len(x)), range(x.shape[1])):
        out[i, j] += 0.1 * (math.cos if j % 2 else math.sin)(i / 10000 ** ((j - j % 2) / x.shape[1]))
    return out


def tuples(frames, size):
    return [torch.cat(chosen) for chosen in combinations(frames, size)]


def trx_branch(branch, size, query, clips):
    others = [each for clip in clips for each in tuples(with_positions(clip), size)]
    rs = [attend(branch.cross, each, others)[1] for each in tuples(with_positions(query), size)]
    return -sum(r @ r for r in rs) / len(rs)


def trx(head, query, clips):
    return sum(trx_branch(branch, size, query, clips) for branch, size in zip(head.branches, (2, 3), strict=True)) / 2


def strm_patches(part, frame):
    def span(at, side):
        return slice(at * side // 4, math.ceil((at + 1) * side / 4))

    cells = [frame[span(r, len(frame)), span(c, frame.shape[1])].amax((0, 1)) for r, c in product(range(4), repeat=2)]
    x, out = with_positions(torch.stack(cells)), 0
    for patch in x:
        weights = torch.stack([linear(part.ask, patch) @ linear(part.key, other) for other in x]).softmax(0)
        b = patch + part.gate * sum(w * linear(part.value, other) for w, other in zip(weights, x, strict=True))
        out = out + (b + mlp(part.refine, b)) / 16
    return out


def strm_parts(head, query, clips):
    def enriched(h):
        g = torch.stack([x + mlp(head.frames.mix_frames, x) for x in with_positions(h).T]).T
        return torch.stack([x + mlp(head.frames.mix_channels, x) for x in g])

    def similar(h):
        return [linear(head.similarity, pair).clamp_min(0) for pair in tuples(h, 2)]

    query, *clips = (torch.stack([strm_patches(head.patches, frame) for frame in clip]) for clip in (query, *clips))
    others = [z for clip in clips for z in similar(clip)]
    nearest = [min((z - other).norm().clamp_min(1e-6) for other in others) for z in similar(query)]
    return trx_branch(head.pairs, 2, enriched(query), list(map(enriched, clips))), -sum(nearest) / len(nearest)


def strm(head, query, clips):
    main, similarity = strm_parts(head, query, clips)
    return main + 0.1 * similarity


def ridge(tokens, frames, labels):
    """Score the clips after the labelled ones. Leave-one-out errors come from refitting, not the closed form."""
    n, half = len(labels), frames.shape[1] // 2
    cues = [frames.mean(1), tokens.std(1).mean((1, 2)), frames[:, half:].mean(1) - frames[:, :half].mean(1)]
    cues = [cue / cue.norm(dim=1, keepdim=True) for cue in cues]
    cues = [(cue - cue[:n].mean(0)) / (cue - cue[:n].mean(0)).norm(dim=1, keepdim=True) for cue in cues]
    y = torch.nn.functional.one_hot(labels).double()
    y -= y.mean(0)
    mixes = [(3, 1, 0)] if n == y.shape[1] else [(a, b, 4 - a - b) for a in range(5) for b in range(5 - a)]
    scores, errors = [], []
    for mix in mixes:
        kernel = sum(w / 4 * cue @ cue.T for w, cue in zip(mix, cues, strict=True)) + 1

        def predict(rows, known, kernel=kernel):
            penalty = 0.1 * torch.eye(len(known), dtype=torch.float64)
            return kernel[rows][:, known] @ torch.linalg.solve(kernel[known][:, known] + penalty, y[known])

        scores.append(predict(list(range(n, len(frames))), list(range(n))))
        errors.append(sum((predict([i], [j for j in range(n) if j != i]) - y[i]).square().sum() for i in range(n)))
    weights = torch.stack(errors) ** (-n / 2)
    return sum(w * s for w, s in zip(weights / weights.sum(), scores, strict=True))
