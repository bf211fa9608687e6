import subprocess
import sys

PYTHON, RUN = [sys.executable], [sys.executable, "-m", "compdbg", "run"]
ONE_CALL = "import torch\nf = torch.compile(lambda x: x + 1, backend='eager')\nf(torch.ones(2))\n"


def launch(command, folder, **options):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False, timeout=600, **options)
