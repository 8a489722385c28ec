import pytest

resource = pytest.importorskip("resource")

COMMANDS = [
    *(f"query sprinkler.plate P(*) -o out.{kind}" for kind in ("csv", "csv.gz", "parquet", "xlsx", "json")),
    "query coin.plate theta --plot out.png",
    "run coin.plate --report out.html",
    "render coin.plate -o out.pdf",
    "sample coin.plate -o out.tsv",
    "simulate coin.plate -o out.csv",
    "predict sprinkler.plate rain --rows rows.csv -o out.csv",
    "fit gaussian_mixture.plate --restarts 1 --max-iter 1 -o out.plate",
    "learn rows.csv -o out.plate",
    "convert sprinkler.plate out.bif",
    "explain sprinkler.plate rain -o out.tex",
    "story coin.plate -o out.txt",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_write_that_fails_midway_leaves_the_old_file(cli, folder, command):
    (folder / "rows.csv").write_text("grass,sprinkler\nwet,on\ndry,off\nwet,off\n")
    out = folder / command.split()[-1]
    cli(*command.split())
    usual, size = resource.getrlimit(resource.RLIMIT_FSIZE), out.stat().st_size
    out.write_text("old")
    before = set(folder.iterdir())
    resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, usual[1]))
    try:
        said = cli(*command.split(), status=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert "cannot write" in said
    assert out.read_text() == "old"
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize("out", ["x" * 300 + ".txt", "~no such user/out.txt", "coin.plate/out.txt"])
def test_a_name_that_the_system_refuses(cli, out):
    assert "cannot write" in cli("story", "coin.plate", "-o", out, status=1).err
