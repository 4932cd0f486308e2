"""Uses the page at the URL given, as root, on a cluster of n1 and n2.

Job 1, "saver", runs on both nodes. It has sent 64 KiB from n1 to n2, and has one checkpoint.
"""

import subprocess
import sys

from browser import Browser, browser

MARKUP = "<img src=x onerror=alert(1)><b>&amp;\"'"
MANY_NODES = """import("./assets/nodes.js").then(({ drawNodes }) => {
  const node = { state: "idle", responding: true, cpus: 4, allocated_cpus: 0 };
  drawNodes(Array.from({ length: 10000 }, (_, number) => ({ ...node, name: `n${number}` })));
  const map = document.getElementById("nodes");
  return [map.children.length, map.offsetHeight < innerHeight];
})"""


def run(*words: str) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def sign_in(page: Browser) -> None:
    page.enter("#token", "nonsense")
    page.expect("document.getElementById('refusal').textContent.includes('damaged')", True)
    assert all("401" in complaint for complaint in page.complaints())
    page.enter("#token", run("scontrol", "token"))
    page.expect_texts("#status", ["root"])


def look_at_the_cluster(page: Browser) -> None:
    page.expect_texts("#nodes b", ["n1", "n2"])
    page.expect_texts("#node-legend li", ["2 mixed"])
    page.expect_texts("#queue tbody td:nth-child(2)", ["saver"])
    page.expect("document.querySelector('#timeline .bar').ariaLabel", "Job 1, running")
    # These arrive with no reload.
    run("sbatch", "--hold", f"--job-name={MARKUP}", f"--comment={MARKUP}", "--wrap=true")
    run("scontrol", "update", "NodeName=n2", "State=drain", f"Reason={MARKUP}.")
    page.expect_texts("#queue tbody td:nth-child(2)", ["saver", MARKUP])
    page.expect_texts("#node-legend li", ["1 draining", "1 mixed"])
    page.value("document.querySelectorAll('.node')[1].focus()")
    page.expect_texts("#tip > :last-child", [f"{MARKUP}."])
    page.click(".node")
    page.expect_texts("#queue tbody td:nth-child(2)", ["saver"])


def look_at_jobs(page: Browser) -> None:
    page.value("document.querySelector('#timeline .bar').click()")
    page.expect_texts(".matrix td", ["", "64 KiB", "", ""])
    page.expect_texts("#job tbody td:is(:first-child, :last-child)", ["1", "n[1-2]"])
    page.click("#close")
    page.expect("location.hash", "")
    page.enter("#filter-job", "2")
    page.expect_texts("#job-title bdi, #job dd:last-child", [MARKUP, MARKUP])
    assert page.value("document.querySelectorAll('main img, dialog img').length") == 0
    page.click("#close")
    run("scontrol", "update", "JobId=2", "JobName=a\u2069\u202eb\x1b")
    page.expect("location.hash", "")
    page.enter("#filter-job", "2")
    page.expect_texts("#job-title bdi", [r"a\u2069\u202eb\u001b"])
    page.click("#close")


def try_other_screens(page: Browser) -> None:
    backgrounds = set()
    for width, scheme in [(360, "dark"), (1280, "light")]:
        page.emulate(width, 800, scheme)
        page.expect("document.documentElement.scrollWidth <= innerWidth", True)
        backgrounds.add(page.value("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    assert page.value(MANY_NODES) == [10000, True]


def check_what_left_the_page(page: Browser, url: str) -> None:
    requests = page.value("performance.getEntriesByType('resource').map(entry => entry.name)")
    token = page.value("sessionStorage.getItem('drover-token')")
    assert requests and all(own.startswith(url) and token not in own for own in requests), requests
    assert (complaints := page.complaints()) == [], complaints
    forge = "(() => { try { document.body.innerHTML = 'x' } catch (error) { return error.name } })()"
    assert page.value(forge) == "TypeError"


def change_user(page: Browser, url: str) -> None:
    token = run("scontrol", "token", "username=daemon").removeprefix("SLURM_JWT=")
    page.open(f"{url}#token={token}&job=1")
    page.expect_texts("#job .empty", ["Only its owner and administrators may see this."] * 2)
    assert page.value("location.href") == f"{url}#job=1"
    run("scontrol", "token", "revoke", "username=daemon")
    page.value("document.dispatchEvent(new Event('visibilitychange'))")
    page.expect("document.getElementById('refusal').textContent.includes('revoked')", True)
    page.expect_texts("main h2, dialog h2", [])


def main(url: str) -> None:
    with browser() as page:
        page.emulate(1280, 800, "light")
        page.open(url)
        sign_in(page)
        look_at_the_cluster(page)
        look_at_jobs(page)
        try_other_screens(page)
        check_what_left_the_page(page, url)
        change_user(page, url)
    print("page: ok")


main(sys.argv[1])
