"""Train a small transformer to continue a text character by character, and sample from it.

The text is a table of sums in words, which the script writes itself.
"""

import numpy as np
from support import plot_file, plot_losses, progress

import gradfuse as gf
from gradfuse import nn, optim

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SUMS = [f"{DIGITS[a]} and {DIGITS[b]} is {DIGITS[a + b]}. " for a in range(5) for b in range(5)]
ALPHABET = sorted(set("".join(SUMS)))
CONTEXT, WIDTH, HEADS, STEPS = 32, 48, 4, 1500
optimiser = optim.AdamW(optim.Warmup(optim.CosineDecay(0.01, STEPS), 50))


def encode(text):
    return np.array([ALPHABET.index(letter) for letter in text])


def block_init(key):
    for_attention, for_up, for_down = gf.random.split(key, 3)
    return {
        "norms": [nn.layer_norm_init(WIDTH), nn.layer_norm_init(WIDTH)],
        "attention": nn.multi_head_attention_init(for_attention, WIDTH),
        "up": nn.dense_init(for_up, WIDTH, 2 * WIDTH),
        "down": nn.dense_init(for_down, 2 * WIDTH, WIDTH, init=nn.glorot_uniform),
    }


def model_init(key):
    for_letters, for_places, for_head, *for_blocks = gf.random.split(key, 5)
    return {
        "letters": nn.embedding_init(for_letters, len(ALPHABET), WIDTH),
        "places": nn.embedding_init(for_places, CONTEXT, WIDTH),
        "blocks": [block_init(part) for part in for_blocks],
        "head": nn.dense_init(for_head, WIDTH, len(ALPHABET), init=nn.glorot_uniform),
    }


def model(params, letters):
    """For each letter, the logits of the next."""
    x = nn.embedding(params["letters"], letters) + params["places"]["weights"]
    for block in params["blocks"]:
        first, second = block["norms"]
        x = x + nn.multi_head_attention(block["attention"], nn.layer_norm(first, x), heads=HEADS, causal=True)
        x = x + nn.dense(block["down"], nn.relu(nn.dense(block["up"], nn.layer_norm(second, x))))
    return nn.dense(params["head"], x)


def loss(params, windows):
    return nn.cross_entropy(model(params, windows[:, :-1]), windows[:, 1:])


@gf.Jit
def step(params, state, text, key):
    starts = gf.random.integers(gf.random.fold_in(key, state.step), (16, 1), 0, len(text) - CONTEXT)
    value, grads = gf.Grad(loss)(params, text[starts + np.arange(CONTEXT + 1)])
    updates, state = optimiser.update(grads, state, params)
    return value, optim.apply_updates(params, updates), state


@gf.Jit
def sample(params, prompt, count, key):
    text = np.concatenate([prompt, np.zeros(count, int)])
    for k in range(count):
        logits = model(params, text[k : k + CONTEXT])[-1]
        text[k + CONTEXT] = gf.random.categorical(gf.random.fold_in(key, k), 1.5 * logits)
    return text[CONTEXT:]


def main():
    plot = plot_file(__doc__)
    for_text, for_params, for_batches, for_samples = gf.random.split(gf.random.key(0), 4)
    text = encode("".join(SUMS[k] for k in gf.random.integers(for_text, 2000, 0, len(SUMS))))
    params = model_init(for_params)
    state, losses = optimiser.init(params), []
    for _ in progress(STEPS):
        value, params, state = step(params, state, text, for_batches)
        losses.append(value)

    prompt = encode(SUMS[7] + SUMS[13])[-CONTEXT:]
    sentences = "".join(ALPHABET[k] for k in sample(params, prompt, 400, for_samples)).split(". ")[:-1]
    right = sum(f"{sentence}. " in SUMS for sentence in sentences)
    print(f"loss {losses[0]:.2f} -> {losses[-1]:.2f}; {right} of {len(sentences)} sampled sums are right")
    print(*sentences[:5], sep="\n")
    plot_losses(plot, losses, "cross-entropy")
    assert right >= len(sentences) / 2


if __name__ == "__main__":
    main()
