import subprocess
import sys

from command import REPOSITORY, output


def test_the_settings_page_is_what_the_table_gives():
    script = [sys.executable, REPOSITORY / "scripts" / "settings_page.py"]
    page = subprocess.run(script, input=output("info", "--json"), capture_output=True, text=True, check=True).stdout
    assert (REPOSITORY / "docs" / "settings.md").read_text() == page
