import asyncio
import hashlib
import logging
import signal
import subprocess
import threading
import time

import pytest

from backends.launch import conda, fetching, makers
from backends.launch.builds import Build, _best_variant, builds_between
from backends.launch.cache import clear_cache
from backends.launch.github import API_VARIABLE, Asset, Release
from backends.launch.makers import Machine, this_machine
from backends.launch.spec import LaunchSpec
from backends.model.errors import BackendError, UsageError
from backends.system.files import cache_folder
from tests.support.driving import LIMIT_S, LLMDUEL
from tests.support.github import archive

MAIN = "ollama-linux-amd64.tar.zst"
OLLAMA = {MAIN: {"bin/ollama": b"program", "lib/ollama/libggml.so": "libggml.so.0", "lib/ollama/libggml.so.0": b"1"}}
# For the tests in which another process looks at the machine.
ANYWHERE = dict.fromkeys((MAIN, "ollama-linux-arm64.tgz", "ollama-darwin.tgz"), OLLAMA[MAIN])
NEW = """macos-arm64.tar.gz macos-x64.tar.gz ubuntu-x64.tar.gz ubuntu-arm64.tar.gz ubuntu-vulkan-x64.tar.gz
ubuntu-rocm-7.2-x64.tar.gz ubuntu-sycl-fp16-x64.tar.gz ubuntu-cuda-12.8-x64.tar.gz ubuntu-cuda-13.4-x64.tar.gz
win-cpu-x64.zip win-cpu-arm64.zip win-cuda-12.4-x64.zip win-cuda-13.4-x64.zip
win-hip-radeon-x64.zip win-vulkan-x64.zip"""
OLLAMAS = """Ollama-darwin.zip ollama-darwin.tgz ollama-linux-amd64.tgz ollama-linux-amd64.tar.zst OllamaSetup.exe
ollama-linux-amd64-mlx.tar.zst ollama-linux-amd64-rocm.tar.zst ollama-linux-arm64.tgz ollama-windows-amd64.zip
ollama-linux-arm64-jetpack6.tgz sha256sum.txt"""
NAMES = {
    "new": [
        *(f"llama-b9-bin-{end}" for end in NEW.split()),
        *(f"cudart-llama-b9-bin-ubuntu-cuda-{version}-x64.tar.gz" for version in ("12.8", "13.4")),
        "cudart-llama-bin-win-cuda-12.4-x64.zip",
    ],
    "old": [
        *(f"llama-b4-bin-{end}-x64.zip" for end in ("ubuntu", "win-avx", "win-avx2", "win-cuda-cu12.4")),
        "cudart-llama-bin-win-cu12.4-x64.zip",
    ],
    "ollama": OLLAMAS.split(),
}


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    def become(*facts, **more):
        monkeypatch.setattr(makers, "this_machine", lambda: Machine(*facts, **more))

    become("linux", "x64")
    return become


@pytest.fixture(autouse=True)
def on_conda(monkeypatch):
    variants = dict.fromkeys(("0.9.0", "0.10.1", "0.12.0"), "cpu")
    monkeypatch.setattr(conda, "variants_by_version", lambda package, gpu: variants)
    return variants


def install(name):
    build = Build.named(name).pinned()
    for download in build.missing_downloads():
        download.fetch(lambda arrived: None)
    return build


def left_behind():
    return [path.name for path in (cache_folder() / "builds").glob("*") if path.suffix != ".lock"]


def llama(tag, *kinds):
    return {f"llama-{tag}-bin-ubuntu-{kind}x64.tar.gz": {f"llama-{tag}/llama-server": b"program"} for kind in kinds}


@pytest.mark.parametrize(
    ("names", "here", "variant", "ends"),
    [
        ("new", Machine("linux", "x64"), "cpu", "ubuntu-x64.tar.gz"),
        ("new", Machine("linux", "arm64", cuda=12), "cpu", "ubuntu-arm64.tar.gz"),
        ("new", Machine("linux", "x64", cuda=12, vulkan=True), "cuda12", "12.8-x64.tar.gz 12.8-x64.tar.gz"),
        ("new", Machine("linux", "x64", cuda=13), "cuda13", "13.4-x64.tar.gz 13.4-x64.tar.gz"),
        ("new", Machine("linux", "x64", amd=True, vulkan=True), "vulkan", "ubuntu-vulkan-x64.tar.gz"),
        ("new", Machine("darwin", "arm64"), "metal", "macos-arm64.tar.gz"),
        ("new", Machine("darwin", "x64"), "cpu", "macos-x64.tar.gz"),
        # CUDA 13's runtime is missing.
        ("new", Machine("win32", "x64", cuda=13), "cuda12", "win-cuda-12.4-x64.zip llama-bin-win-cuda-12.4-x64.zip"),
        ("old", Machine("win32", "x64", cuda=12), "cuda12", "win-cuda-cu12.4-x64.zip win-cu12.4-x64.zip"),
        ("old", Machine("win32", "x64", vulkan=True), "cpu", "win-avx2-x64.zip"),
        ("old", Machine("linux", "x64", cuda=13), "cpu", "ubuntu-x64.zip"),
        ("ollama", Machine("linux", "x64", cuda=13), "standard", "amd64.tar.zst"),
        ("ollama", Machine("linux", "x64", amd=True), "rocm", "amd64.tar.zst amd64-rocm.tar.zst"),
        ("ollama", Machine("linux", "arm64", jetpack=6), "jetpack6", "arm64.tgz jetpack6.tgz"),
        ("ollama", Machine("darwin", "arm64"), "standard", "darwin.tgz"),
        ("ollama", Machine("win32", "x64", amd=True), "standard", "windows-amd64.zip"),
    ],
)
def test_each_machine_gets_its_archives(names, here, variant, ends):
    package = "ollama" if names == "ollama" else "llama.cpp"
    found = makers.variants(package, Release("", tuple(Asset(name, 1, "") for name in NAMES[names])), here)
    assert next(each for each in makers.preferred(package, here) if each in found) == variant
    assert all(asset.name.endswith(end) for asset, end in zip(found[variant], ends.split(), strict=True))


def test_a_version_that_conda_forge_lacks_comes_from_its_makers_and_then_needs_no_network(github, on_conda):
    github.publish("ollama", "v0.30.0", OLLAMA)
    build = install("ollama@0.30.0")
    assert (build.name, build.program("ollama").read_bytes()) == ("ollama@0.30.0+standard", b"program")
    assert (build.prefix / "lib/ollama/libggml.so").read_bytes() == b"1"
    digest = hashlib.sha256(github.files[f"v0.30.0/{MAIN}"]).hexdigest()[:12]
    assert build.origin() == {"package": "GitHub ollama 0.30.0", "build": MAIN, "variant": "standard", "sha256": digest}
    github.requests.clear()
    on_conda["0.30.0"] = "cpu"
    assert {install(f"ollama@v0.30.0{end}").prefix for end in ("", "+github", "+standard")} == {build.prefix}
    assert github.requests == []
    clear_cache()
    assert list(cache_folder().iterdir()) == []


def test_a_name_that_conda_forge_has_keeps_its_meaning_beside_the_makers_build(github, monkeypatch):
    github.publish("ollama", "v0.12.0", OLLAMA)
    install("ollama@0.12.0+github")
    monkeypatch.setattr(conda, "download", lambda *_: "from conda-forge")
    plain = Build("ollama", "0.12.0")
    assert (plain.missing_downloads(), plain.name, plain.installed) == (["from conda-forge"], "ollama@0.12.0", False)


def test_offline_a_plain_name_is_not_taken_for_the_makers_build_but_points_to_it(github, monkeypatch):
    def offline(package, gpu):
        raise BackendError("No network")

    github.publish("ollama", "v0.30.0", OLLAMA)
    install("ollama@latest")
    monkeypatch.setattr(conda, "variants_by_version", offline)
    with pytest.raises(BackendError, match=r"No network.* ollama@0.30.0\+standard"):
        install("ollama@0.30.0")


def test_latest_is_the_build_that_the_newest_stable_release_names(github):
    github.publish("llama.cpp", "b100", llama("b100", ""), prerelease=True)
    github.publish("llama.cpp", "v0.3.0", {"nightly-tag.txt": b"b100\n"})
    github.publish("llama.cpp", "b101", llama("b101", ""), prerelease=True)
    assert install("llama.cpp@latest").name == "llama.cpp@100+cpu"
    assert install("llama.cpp@0.3.0").origin()["build"] == "llama-b100-bin-ubuntu-x64.tar.gz"


def test_the_cuda_runtime_lands_beside_the_program(github, machine):
    runtime = "cudart-llama-b7-bin-ubuntu-cuda-12.8-x64"
    files = llama("b7", "", "cuda-12.8-") | {f"{runtime}.tar.gz": {f"{runtime}/libcudart.so.12": b"runtime"}}
    github.publish("llama.cpp", "b7", files)
    with pytest.raises(UsageError, match=r"no cuda variant for this machine. .* \+cpu, \+cuda12\."):
        install("llama.cpp@7+cuda")
    machine("linux", "x64", cuda=13)
    assert install("llama.cpp@7+cuda").program("llama-server").with_name("libcudart.so.12").read_bytes() == b"runtime"
    machine("win32", "arm64")
    with pytest.raises(UsageError, match="no archive for Windows on arm64"):
        install("llama.cpp@7")


def test_a_zip_keeps_its_modes_and_links(github):
    members = {"build/bin/llama-server": b"", "build/bin/helper": b"1", "build/bin/link": "helper"}
    github.publish("llama.cpp", "b7", {"llama-b7-bin-ubuntu-x64.zip": members})
    link = install("llama.cpp@7").program("llama-server").with_name("link")
    assert (link.is_symlink(), link.stat().st_mode & 0o777) == (True, 0o755)


def test_the_checksum_file_stands_in_for_a_digest_and_a_build_with_neither_says_so(github):
    content = archive(MAIN, OLLAMA[MAIN])
    right = hashlib.sha256(content).hexdigest()
    for tag, digest in (("v0.5.1", right), ("v0.5.2", "0" * 64)):
        github.publish("ollama", tag, {MAIN: content, "sha256sum.txt": f"{digest}  ./{MAIN}\n".encode()}, digests=False)
    github.publish("ollama", "v0.5.3", OLLAMA, digests=False)
    assert install("ollama@0.5.1").origin()["sha256"] == right[:12]
    with pytest.raises(BackendError, match="not the published 000"):
        install("ollama@0.5.2")
    assert "no digest" in Build("ollama", "0.5.3").missing_downloads()[0].source
    assert install("ollama@0.5.3").origin()["sha256"] == "not published"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[::-1], "not the published"),
        (lambda content: content[:9], "bytes, and 9 came"),
        (lambda content: content * 2, "bytes, and more came"),
        (None, "Could not download"),
    ],
)
def test_a_spoilt_second_archive_leaves_nothing_and_can_be_fetched_again(github, change, message):
    extra = "ollama-linux-amd64-rocm.tgz"
    github.publish("ollama", "v0.30.0", OLLAMA | {extra: {"lib/ollama/rocm/hip.so": b"hip"}})
    whole, send = github.files[f"v0.30.0/{extra}"], github.send
    if change:
        github.files[f"v0.30.0/{extra}"] = change(whole)
    else:
        github.send = lambda stream, content: stream.write(content[:9] if content == whole else content)
    with pytest.raises(BackendError, match=message):
        install("ollama@0.30.0+rocm")
    assert left_behind() == []
    github.files[f"v0.30.0/{extra}"], github.send = whole, send
    assert (install("ollama@0.30.0+rocm").prefix / "lib/ollama/rocm/hip.so").exists()


@pytest.mark.parametrize("ending", ["tar.gz", "zip"])
@pytest.mark.parametrize("members", [{"../escaped": b""}, {"up": "..", "up/escaped": b""}, {"link": "/"}, b"garbage"])
def test_an_archive_that_leads_outside_or_is_none_is_refused(github, ending, members):
    content = members if isinstance(members, bytes) else {"llama-server": b"", **members}
    github.publish("llama.cpp", "b7", {f"llama-b7-bin-ubuntu-x64.{ending}": content})
    with pytest.raises(BackendError, match="damaged, or unsafe"):
        install("llama.cpp@7")
    assert left_behind() == []


def test_an_archive_without_the_program_is_not_installed(github):
    github.publish("ollama", "v0.30.0", {MAIN: {"lib/ollama/libggml.so": b""}})
    with pytest.raises(BackendError, match="holds no ollama"):
        install("ollama@0.30.0")
    assert left_behind() == []


@pytest.mark.parametrize(
    ("status", "spent", "message"),
    [
        (403, True, r"limit of 60 requests an hour is used up. Try again at \d\d:\d\d, in 20 min, or set GITHUB_TOKEN"),
        (429, False, "rate limit is used up. Try again at .*, in 2 min"),
        (500, False, "answered 500 .*: Busy"),
    ],
)
def test_a_rate_limit_says_when_it_ends(github, status, spent, message):
    limit = {"X-RateLimit-Limit": 60, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 1200}
    github.refusal = (status, limit if spent else {"Retry-After": 90}, "Busy")
    with pytest.raises(BackendError, match=message):
        install("ollama@latest")


def test_a_token_goes_to_the_api_alone_and_is_never_shown(github, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("GH_TOKEN", "open-sesame")
    for tag in ("v0.30.0", "v0.30.1"):
        github.publish("ollama", tag, OLLAMA)
    github.refusal = (301, {"Location": f"{github.storage}/repos/ollama/ollama/releases/latest"}, "Moved")
    makers.latest("ollama")
    github.refusal, github.page_size, github.next_host = None, 1, github.storage
    with pytest.raises(BackendError, match="another host"):
        builds_between(install("ollama@0.30.0"), install("ollama@latest"))
    sent = {(url.startswith(f"{github.api}/"), token) for url, token in github.requests}
    assert sent == {(True, "Bearer open-sesame"), (False, None)}
    for status, token, message in (
        (401, "open-sesame", "GH_TOKEN"),
        (400, "open-sesame", "Bad"),
        (0, "a\nsesame", "GH"),
    ):
        github.refusal = (status, {}, "Bad open-sesame")
        monkeypatch.setenv("GH_TOKEN", token)
        with pytest.raises((BackendError, UsageError), match=message) as raised:
            install("ollama@0.31.0")
        assert "sesame" not in f"{raised.value}{caplog.text}"


def test_an_unknown_version_lists_the_nearest_of_both_sources(github, monkeypatch, dead_url):
    for tag in ("v0.11.0", "v0.11.1-rc0", "v0.30.0"):
        github.publish("ollama", tag)
    with pytest.raises(UsageError, match=r"Neither .* nearest are 0.9.0, 0.10.1, 0.11.0, 0.12.0, 0.30.0;"):
        install("ollama@0.11.5")
    monkeypatch.setenv(API_VARIABLE, dead_url)
    with pytest.raises(UsageError, match=r"conda-forge has no ollama 0.11.5. Could not ask GitHub .* 0.12.0\.$"):
        install("ollama@0.11.5")


def between(good, bad):
    return [build.name.partition("@")[2] for build in builds_between(Build.named(good), Build.named(bad))]


def test_the_releases_between_two_are_of_one_source(github, on_conda):
    github.page_size = 2
    for version in ["0.8.0", "0.8.1", "0.9.0", "0.10.0", "0.10.1", "0.11.0", "0.12.0", "0.13.0-rc0", "0.13.0"]:
        github.publish("ollama", f"v{version}", OLLAMA, prerelease=version in ("0.11.0", "0.13.0-rc0"))
    assert (between("ollama@0.12.0", "ollama@0.9.0"), github.requests) == (["0.12.0", "0.10.1", "0.9.0"], [])
    expected = [f"{version}+standard" for version in ("0.9.0", "0.10.0", "0.10.1", "0.12.0", "0.13.0")]
    assert between("ollama@0.9.0", "ollama@latest") == expected
    assert github.requests[-1][0].endswith("page=4")
    on_conda["0.10.1"] = "cuda"
    assert between("ollama@0.9.0", "ollama@0.12.0") == ["0.9.0", "0.12.0"]
    assert between("ollama@0.9.0", "ollama@0.10.1") == expected[:3]


def test_the_builds_between_two_are_of_a_variant_that_both_have(github, machine):
    machine("linux", "x64", vulkan=True)
    for number in (98, 99, 100, 101, 1000):
        github.publish(
            "llama.cpp", f"b{number}", llama(f"b{number}", "", *["vulkan-"] * (number > 98)), prerelease=True
        )
    assert between("llama.cpp@98", "llama.cpp@100") == ["98+cpu", "99+cpu", "100+cpu"]
    assert between("llama.cpp@101", "llama.cpp@100") == ["101+vulkan", "100+vulkan"]
    for good, bad in (("llama.cpp@98", "100+vulkan"), ("llama.cpp@99+cpu", "100+vulkan"), ("ollama@0.9.0", "100")):
        with pytest.raises(UsageError):
            between(good, f"llama.cpp@{bad}")


@pytest.fixture
def stalled(github):
    """Set once a download has begun, which goes no further."""
    begun, over = threading.Event(), threading.Event()
    github.publish("ollama", "v0.30.0", ANYWHERE)
    github.send = lambda stream, content: (stream.write(content[:9]), begun.set(), over.wait())
    yield begun
    over.set()


def test_ctrl_c_leaves_nothing(stalled, tmp_path):
    (tmp_path / "m.gguf").write_bytes(b"GGUF")
    with subprocess.Popen([LLMDUEL, "run", "ollama@latest", "--model", "m.gguf"], stderr=subprocess.PIPE) as process:
        assert stalled.wait(LIMIT_S) and left_behind()
        process.send_signal(signal.SIGINT)
        assert b"ollama 0.30.0+" in process.communicate()[1]
    assert (process.returncode, left_behind()) == (130, [])


async def test_the_screens_download_leaves_nothing_when_it_is_stopped_and_installs_when_it_is_not(
    github, stalled, monkeypatch
):
    monkeypatch.setattr(makers, "this_machine", this_machine)
    spec = LaunchSpec(Build.named("ollama@0.30.0+github"))
    task = asyncio.create_task(fetching.fetch(spec, lambda progress: None))
    assert await asyncio.to_thread(stalled.wait, LIMIT_S) and left_behind()
    task.cancel()
    await asyncio.wait([task])
    assert left_behind() == []
    github.send = lambda stream, content: stream.write(content)
    await fetching.fetch(spec, lambda progress: None)
    assert spec.build.installed


@pytest.mark.parametrize(
    ("driver", "gpus", "variant"),
    [
        ((13, 0), [(8, 9)], "cuda13"),
        ((13, 0), [(7, 5)], "cuda12"),
        ((13, 0), [(8, 9), (9, 0)], "cuda12"),
        ((13, 4), [(7, 5)], "cuda13"),
        ((13, 4), [(6, 1)], "cuda12"),
        ((12, 2), [(8, 6)], "cuda12"),
        ((12, 2), [(8, 0)], "vulkan"),
    ],
)
def test_a_gpu_with_no_native_code_needs_a_driver_as_new_as_the_toolkit(machine, driver, gpus, variant):
    cuda, newest_ptx = makers.cuda_limits(driver, gpus)
    machine("linux", "x64", cuda=cuda, vulkan=True, newest_ptx=newest_ptx)
    releases = {Build("llama.cpp", "9"): Release("", tuple(Asset(name, 1, "") for name in NAMES["new"]))}
    assert _best_variant("", releases) == variant
    if variant == "vulkan":
        with pytest.raises(UsageError, match=r"needs a driver for CUDA 12\.8 to run it, and yours is for 12\.2"):
            _best_variant("cuda", releases)
