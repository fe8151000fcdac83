import pytest

from support.command import tokshard


def test_status_follows_the_output(space):
    def status():
        report = tokshard("status", space.out, "--json").json
        return report["status"], report["shards_finished"], report["rows_out"]

    space.add("a", shards=4)
    space.run("--rank", "0", "--world-size", "2")
    assert status() == ("incomplete", 2, 8)
    assert "2 of 4 shards finished" in tokshard("status", space.out).stdout
    space.run()
    assert status() == ("complete", 4, 16)
    space.parts()[0].unlink()
    assert status() == ("incomplete", 3, 12)


@pytest.mark.parametrize("command", ["status", "verify"])
def test_a_folder_that_is_no_output_is_refused(tmp_path, command):
    result = tokshard(command, tmp_path, "--json")
    assert (result.code, result.json["status"]) == (2, "refused")
    assert "is not an output of tokshard" in result.stderr
