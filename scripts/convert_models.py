"""Downloads test models, and converts them from safetensors to GGUF with numpy alone, which spares installing torch.

usage: convert_models.py DIRECTORY MODEL...    MODEL is granite, smolvlm or smollm3; scripts/local-models runs this
"""

import hashlib
import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf  # type: ignore[import-not-found]
import numpy  # type: ignore[import-not-found]
from huggingface_hub import snapshot_download  # type: ignore[import-not-found]

Json = dict[str, Any]
ROOT = Path(sys.argv[1])
OUTPUT_DIRECTORY = ROOT / "gguf"


def download_model(name: str, commit: str, *shard_hashes: str) -> Path:
    patterns = ["*.json", "*.jinja", "model*.safetensors"]
    source = Path(snapshot_download(name, revision=commit, local_dir=ROOT / "build" / name, allow_patterns=patterns))
    shards = sorted(source.glob("model*.safetensors"))
    if tuple(hashlib.sha256(numpy.memmap(shard, mode="r")).hexdigest() for shard in shards) != shard_hashes:
        sys.exit(f"local-models: the download of {name} does not have the expected SHA-256; try again")
    return source


def load_json(path: Path) -> Json:
    return dict(json.loads(path.read_text(encoding="utf-8")))


def is_vision_tensor(name: str) -> bool:
    return "vision_model" in name or "connector" in name


def iter_tensors(source: Path, is_included: Callable[[str], bool]) -> Iterator[tuple[str, Any]]:
    for shard in sorted(source.glob("model*.safetensors")):
        raw = numpy.memmap(shard, mode="r")
        data_offset = 8 + int.from_bytes(raw[:8].tobytes(), "little")
        for name, entry in json.loads(raw[8:data_offset].tobytes()).items():
            if name != "__metadata__" and is_included(name):
                assert entry["dtype"] == "BF16", (name, entry["dtype"])
                start, end = (data_offset + offset for offset in entry["data_offsets"])
                bits = numpy.asarray(raw[start:end]).view("<u2").astype(numpy.uint32) << 16
                yield name, bits.view(numpy.float32).reshape(entry["shape"])


def add_tensor(writer: Any, names: Any, name: str, tensor: Any, quantization: str = "Q8_0") -> None:
    target = names.get_name(name, try_suffixes=(".weight", ".bias"))
    assert target, f"no GGUF name for {name}"
    if tensor.ndim == 2 and "position_embd" not in target:
        kind = gguf.GGMLQuantizationType["Q8_0" if "token_embd" in target else quantization]
        writer.add_tensor(target, gguf.quants.quantize(tensor, kind), raw_dtype=kind)
    else:
        writer.add_tensor(target, tensor)


def write_file(writer: Any, quantization: str = "Q8_0") -> None:
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantization}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def create_writer(file_name: str, architecture: str, source: Path, config: Json) -> Any:
    writer = gguf.GGUFWriter(OUTPUT_DIRECTORY / file_name, architecture)
    writer.add_name(source.name)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_vocab_size(config["vocab_size"])
    return writer


def add_tokenizer(writer: Any, source: Path, config: Json, pre_tokenizer: str, end_token: str) -> None:
    tokenizer = load_json(source / "tokenizer.json")
    kinds = gguf.TokenType
    vocabulary = [(f"[unused{index}]", kinds.UNUSED) for index in range(config["vocab_size"])]
    for text, index in tokenizer["model"]["vocab"].items():
        vocabulary[index] = (text, kinds.NORMAL)
    for token in tokenizer["added_tokens"]:
        vocabulary[token["id"]] = (token["content"], kinds.CONTROL if token["special"] else kinds.USER_DEFINED)
    texts = [text for text, _ in vocabulary]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(texts)
    writer.add_token_types([kind for _, kind in vocabulary])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(texts.index(end_token))
    writer.add_add_bos_token(False)


def write_language_model(writer: Any, source: Path, config: Json, quantization: str = "Q8_0") -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for original_name, tensor in iter_tensors(source, lambda name: not is_vision_tensor(name)):
        name = original_name.replace("text_model.", "").replace("shared_mlp.output_linear", "mlp.down_proj")
        if "shared_mlp.input_linear" in name:
            # Two matrices are stored as one.
            for part, half in zip(("gate", "up"), numpy.split(tensor, 2), strict=True):
                add_tensor(writer, names, name.replace("shared_mlp.input_linear", f"mlp.{part}_proj"), half)
            continue
        if head_count := head_counts.get(name.split(".")[-2]):
            # GGUF rotates adjacent rows of a head; the checkpoint pairs its two halves.
            tensor = tensor.reshape(head_count, 2, -1, tensor.shape[1]).transpose(0, 2, 1, 3).reshape(tensor.shape)
        add_tensor(writer, names, name, tensor, quantization)
    write_file(writer, quantization)


def convert_granite() -> None:
    source = download_model(
        "ibm-granite/granite-4.0-350m",
        "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2",
        "21bc1ccaf0eb6a8a503addd93cb7422df71129de0a641a5525e4a665813b6dfc",
    )
    config = load_json(source / "config.json")
    template = (source / "chat_template.jinja").read_text(encoding="utf-8")
    writer = create_writer("granite.gguf", "granite", source, config)
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])
    add_tokenizer(writer, source, config, "dbrx", "<|end_of_text|>")
    writer.add_chat_template(template)
    write_language_model(writer, source, config)
    write_granite_templates(template)


def write_granite_templates(template: str) -> None:
    """Ollama requires Go templates. The text around the tool list is read from the Jinja `template`."""

    def get_variable(name: str) -> str:
        value = re.findall(rf"set {name} = '(.*?)'\s*%}}", template)[0]
        return str(value).replace("\\n", "\n").replace('\\"', '"')

    def format_turn(role: str, text: str) -> str:
        return f"<|start_of_role|>{role}<|end_of_role|>{text}<|end_of_text|>\n"

    generation_prompt = "<|start_of_role|>assistant<|end_of_role|>"
    system = (
        "{{ if .Tools }}{{ if .System }}{{ .System }}\n\n{{ end }}"
        + get_variable("tools_system_message_prefix")
        + "{{ range .Tools }}\n{{ json . }}{{ end }}"
        + get_variable("tools_system_message_suffix")
        + "{{ else if .System }}{{ .System }}{{ else }}"
        + get_variable("g4_default_system_message")
        + "{{ end }}"
    )
    response = (
        '{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>\n{"name": '
        '"{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}\n</tool_call>{{ end }}{{ end }}'
    )
    (OUTPUT_DIRECTORY / "tools.gotmpl").write_text(
        format_turn("system", system)
        + '{{ range .Messages }}{{ if eq .Role "user" }}'
        + format_turn("user", "{{ .Content }}")
        + '{{ else if eq .Role "tool" }}'
        + format_turn("user", "\n<tool_response>\n{{ .Content }}\n</tool_response>")
        + '{{ else if eq .Role "assistant" }}'
        + format_turn("assistant", response)
        + "{{ end }}{{ end }}"
        + generation_prompt
    )
    (OUTPUT_DIRECTORY / "plain.gotmpl").write_text(
        "{{ range .Messages }}" + format_turn("{{ .Role }}", "{{ .Content }}") + "{{ end }}" + generation_prompt
    )
    (OUTPUT_DIRECTORY / "plain.jinja").write_text(
        "{% for m in messages %}{{ '"
        + format_turn("' + m.role + '", "' + (m.content or '') + '").replace("\n", "\\n")
        + "' }}{% endfor %}{% if add_generation_prompt %}"
        + generation_prompt
        + "{% endif %}"
    )


def convert_smolvlm() -> None:
    source = download_model(
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
        "74dea5904032e5ae99a2e0eef5179e6ac0f1dedc3ab0c7c2a5d4d387c843203e",
    )
    config = load_json(source / "config.json")
    writer = create_writer("smolvlm.gguf", "llama", source, config["text_config"])
    add_tokenizer(writer, source, config["text_config"], "smollm", "<end_of_utterance>")
    writer.add_chat_template(load_json(source / "chat_template.json")["chat_template"])
    write_language_model(writer, source, config["text_config"])
    (OUTPUT_DIRECTORY / "vision.gotmpl").write_text(
        '<|im_start|>{{ range .Messages }}{{ if eq .Role "assistant" }}Assistant{{ else if eq .Role "system" }}System'
        "{{ else }}User{{ end }}: {{ .Content }}<end_of_utterance>\n{{ end }}Assistant:"
    )
    write_projector(source, config)


def write_projector(source: Path, config: Json) -> None:
    vision, preprocessor = config["vision_config"], load_json(source / "preprocessor_config.json")
    writer = gguf.GGUFWriter(OUTPUT_DIRECTORY / "smolvlm-projector.gguf", "clip")
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    # No tile size is declared, so an image is encoded once, at 512 pixels, which is far faster on a CPU.
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(preprocessor["image_mean"])
    writer.add_vision_image_std(preprocessor["image_std"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for name, tensor in iter_tensors(source, is_vision_tensor):
        add_tensor(writer, names, name, tensor)
    write_file(writer)


def convert_smollm3() -> None:
    source = download_model(
        "HuggingFaceTB/SmolLM3-3B",
        "fcdab600285a1a9288ed2b08a38e2499bb9cca79",
        "e5eed4113a925264c33e3cdf76cd9f547c06a207ef2270914a7274a2bf685ffd",
        "6c3ad90646457295723e4da5ee8afac47006e20407b122df5174693dd8d68a43",
    )
    config = load_json(source / "config.json")
    writer = create_writer("smollm3.gguf", "smollm3", source, config)
    add_tokenizer(writer, source, config, "smaug-bpe", "<|im_end|>")
    writer.add_chat_template((source / "chat_template.jinja").read_text(encoding="utf-8"))
    write_language_model(writer, source, config, "Q4_0")


CONVERTERS = {"granite": convert_granite, "smolvlm": convert_smolvlm, "smollm3": convert_smollm3}

for model_name in sys.argv[2:]:
    CONVERTERS[model_name]()
