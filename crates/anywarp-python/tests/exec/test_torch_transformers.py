"""A real language model on `cuda`."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["The capital of France is", "Water boils at a temperature of about"]


def test_generating_gives_the_cpus_tokens() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    # In a narrower type, a different rounding can change a token, as it can on a GPU.
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    prompts = tokenizer(PROMPTS, return_tensors="pt", padding=True)
    expected = model.generate(**prompts, max_new_tokens=8, do_sample=False)
    found = model.cuda().generate(**prompts.to("cuda"), max_new_tokens=8, do_sample=False)
    assert found.is_cuda
    assert found.tolist() == expected.tolist()
    assert "Paris" in tokenizer.decode(found[0])
