import json
import multiprocessing
import shutil
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import taskscope as ts
from taskscope.data.encoding import pretrained
from taskscope.data.encoding.pretrained import EmbeddingCache, cache_folder
from taskscope.data.formats.images import open_image
from taskscope.data.tasks.loading import load_tasks

Image = pytest.importorskip("PIL.Image")
MINILM, DINO = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"
RAMP = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (16, 1))


def downloaded(name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        for file in ("config.json", "model.safetensors"):
            hub.hf_hub_download(name, file)
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return name


def draw(path, shape, rng):
    """Stripes or a disc, in a random colour."""
    y, x = np.mgrid[:48, :48] - rng.integers(18, 30, size=(2, 1, 1))
    inside = x**2 + y**2 < 200 if shape == "disc" else x % 12 < 6
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((inside[..., None] * rng.integers(100, 256, 3)).astype(np.uint8)).save(path)


@pytest.fixture
def pictures(tmp_path):
    rng = np.random.default_rng(0)
    for task in ("home", "studio"):
        for shape in ("disc", "stripes"):
            for number in range(4):
                draw(tmp_path / "pictures" / task / shape / f"{number}.png", shape, rng)
    return tmp_path / "pictures"


@pytest.fixture
def small_encoder(tmp_path):
    """A folder with an untrained network, which needs no download."""
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    folder = tmp_path / "encoder"
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    transformers.ResNetModel(config).save_pretrained(folder)
    processor = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 32}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def test_grey_deep_transparent_and_rotated_images_open_as_the_same_picture(tmp_path):
    sideways = Image.Exif()
    sideways[0x0112] = 6
    Image.fromarray(RAMP).save(tmp_path / "grey.png")
    Image.fromarray(RAMP.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(RAMP.astype(np.float32) / 255).save(tmp_path / "float.tif")
    Image.fromarray(np.dstack([0 * RAMP] * 3 + [255 - RAMP])).save(tmp_path / "clear.png")
    Image.fromarray(np.rot90(RAMP)).save(tmp_path / "rotated.png", exif=sideways)

    for path in tmp_path.glob("*.*"):
        assert_array_equal(open_image(path), np.dstack([RAMP] * 3), err_msg=path.name)


def test_folders_and_a_column_of_paths_give_the_same_tasks_and_damage_is_named(pictures):
    broken = pictures / "home" / "disc" / "1.png"
    broken.write_bytes(broken.read_bytes()[:60])
    rows = [(*p.parts[-3:-1], p.relative_to(pictures)) for p in sorted(pictures.rglob("*.png"))]
    pd.DataFrame(rows, columns=["task", "shape", "image"]).to_csv(pictures / "a.csv", index=False)

    folders = load_tasks(pictures, label="shape", target="home")
    table = load_tasks(pictures / "a.csv", label="shape", task="task", target="home")
    apart = load_tasks(pictures / "home", [pictures / "studio"], label="shape")

    for tasks in (folders, table, apart):
        assert tasks.classes == ("disc", "stripes")
        assert tasks.sources[0].name == "studio"
        assert tasks.target.features.equals(folders.target.features)
        assert tasks.target.features["image"].isna().tolist() == [row == 1 for row in range(8)]
        assert "disc/1.png" in tasks.warnings[0].message


def test_the_cache_goes_by_content_and_a_changed_encoder_is_noticed(pictures, small_encoder):
    model = pretrained.Pretrained.find(str(small_encoder), "image")
    one, other = (str(pictures / "home" / "disc" / f"{number}.png") for number in (0, 1))
    vectors = model.embed([one])
    pretrained._load.cache_clear()
    (small_encoder / "config.json").write_text("{}")

    assert_array_equal(model.embed([shutil.copy(one, pictures / "copy.png")]), vectors)
    shutil.copy(other, one)
    with pytest.raises(ts.InputError, match="has changed"):
        model.embed([one])


def test_concurrent_runs_share_the_cache_without_loss(start_method):
    vectors = [{bytes([run, key]): np.full(4, key) for key in range(200)} for run in range(3)]
    cache, context = EmbeddingCache("model"), multiprocessing.get_context(start_method)
    runs = [context.Process(target=cache.put, args=(some,)) for some in vectors * 2]
    for run in runs:
        run.start()
    for run in runs:
        run.join()

    found = cache.get([key for some in vectors for key in some])

    assert len(found) == 600
    assert all((vector == key[1]).all() for key, vector in found.items())
    assert EmbeddingCache("another model").get(list(found)) == {}


def test_a_damaged_cache_is_started_afresh():
    cache = EmbeddingCache("model")
    cache.put({b"a": np.ones(2)})
    cache.path.write_bytes(b"rubbish" * 100)

    assert cache.get([b"a"]) == {}
    cache.put({b"a": np.ones(2)})
    assert list(cache.get([b"a"])) == [b"a"]


@pytest.mark.parametrize("wrong", ["text", b"odd", bytes(8), np.full(2, np.nan, "<f4").tobytes()])
def test_a_wrong_vector_in_the_cache_is_computed_again(wrong, pictures, small_encoder):
    model = pretrained.Pretrained.find(str(small_encoder), "image")
    images = [str(pictures / "home" / "disc" / "0.png")]
    vectors = model.embed(images)
    for path in cache_folder().glob("*.sqlite"):
        with closing(sqlite3.connect(path)) as database, database:
            assert database.execute("UPDATE vectors SET vector = ?", [wrong]).rowcount

    assert_array_equal(model.embed(images), vectors)
    assert pretrained.Pretrained.find(str(small_encoder), "image") == model


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ts.InputError, match=r"pip install .*\[embeddings\]"):
        pretrained.Pretrained.find(MINILM, "text")


def test_a_folder_without_a_model_is_named(tmp_path):
    pytest.importorskip("transformers")
    with pytest.raises(ts.InputError, match=f"encoder '.*{tmp_path.name}' could not be used"):
        pretrained.Pretrained.find(str(tmp_path), "image")


def test_a_saved_text_model_remembers_its_encoder_and_knows_unseen_words(tmp_path):
    animals = ["dog", "cat", "horse", "sheep", "rabbit", "goat", "cow", "fox"]
    vehicles = ["car", "bus", "truck", "train", "van", "tram", "bicycle", "taxi"]
    table = pd.DataFrame({"y": ["animal"] * 8 + ["vehicle"] * 8, "note": animals + vehicles})
    new = pd.DataFrame({"note": ["wolf", "motorcycle"]})

    advice = ts.advise(
        table[::2], [table[1::2]], label="y", text="note", encoder=downloaded(MINILM)
    )
    advice.save(tmp_path / "out")
    model = ts.load_model(tmp_path / "out")

    assert list(model.predict(new)) == ["animal", "vehicle"]
    assert_allclose(model.predict_proba(new), advice.model.predict_proba(new))


def test_folders_of_images_are_advised_on_and_predicted(pictures, tmp_path):
    rng = np.random.default_rng(1)
    draw(tmp_path / "new" / "a.png", "stripes", rng)
    draw(tmp_path / "new" / "b.jpg", "disc", rng)

    advice = ts.advise(pictures, label="shape", target="home", encoder=downloaded(DINO))

    assert list(advice.model.predict(tmp_path / "new")) == ["stripes", "disc"]


@pytest.mark.parametrize("family", ["ViTMAE", "Segformer"])
def test_image_encoders_give_what_their_own_classifiers_read(family, pictures, tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    transformers.set_seed(0)
    folder, path = tmp_path / "encoder", pictures / "home" / "disc" / "0.png"
    if family == "ViTMAE":
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        sizes |= {"intermediate_size": 16, "image_size": 32, "patch_size": 8}
        model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**sizes))
        with torch.no_grad():
            for weights in model.parameters():
                weights.normal_()
        model.save_pretrained(folder)
        classifier = transformers.ViTForImageClassification.from_pretrained(folder)
    else:
        config = transformers.SegformerConfig(depths=[1] * 4, hidden_sizes=[8, 8, 10, 16])
        classifier = transformers.SegformerForImageClassification(config)
        classifier.save_pretrained(folder)
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    processor.save_pretrained(folder)
    classifier.classifier = torch.nn.Identity()
    with torch.no_grad():
        read = classifier.eval()(**processor(open_image(path), return_tensors="pt")).logits

    found = pretrained.Pretrained.find(str(folder), "image").embed([str(path)])

    assert_allclose(found, torch.nn.functional.normalize(read), atol=1e-4)


def test_e5_gets_its_prompt_unless_the_model_was_fitted_without():
    library = pytest.importorskip("sentence_transformers")
    model = pretrained.Pretrained.find(downloaded("intfloat/e5-small-v2"), "text")
    released = {key: model.state()[key] for key in ("name", "revision", "width")}
    expected = library.SentenceTransformer(model.name).encode(["query: a dog", "a dog"])

    assert_allclose(model.embed(["a dog", "query: a dog"]), expected[[0, 0]], atol=1e-5)
    old = pretrained.Pretrained(form="text", **released)
    assert_allclose(old.embed(["a dog"]), expected[[1]], atol=1e-5)


def test_a_prompt_stays_out_of_the_pooling_if_the_encoder_says_so(tmp_path):
    hf, library = map(pytest.importorskip, ("transformers", "sentence_transformers"))
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "sort", "good", "food"]
    base, folder = str(tmp_path / "base"), str(tmp_path / "encoder")
    hf.BertTokenizer(vocab={word: k for k, word in enumerate(words)}).save_pretrained(base)
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    hf.BertModel(hf.BertConfig(vocab_size=8, num_hidden_layers=1, **sizes)).save_pretrained(base)
    modules = [Transformer(base), Pooling(8, include_prompt=False)]
    theirs = library.SentenceTransformer(modules=modules, prompts={"classification": "sort "})
    theirs.save(folder)
    model = pretrained.Pretrained.find(folder, "text")
    released = pretrained.Pretrained(form="text", **model.state() | {"pooling": "first"})

    expected = theirs.encode(["good food"], prompt_name="classification", normalize_embeddings=True)
    assert_allclose(model.embed(["good food"]), expected, atol=1e-5)
    expected = theirs.encode(["sort good food"], normalize_embeddings=True)
    assert_allclose(released.embed(["good food"]), expected, atol=1e-5)


def test_a_short_name_is_one_of_sentence_transformers():
    full = pretrained.Pretrained.find(downloaded(MINILM), "text")
    assert pretrained.Pretrained.find("all-MiniLM-L6-v2", "text") == full
