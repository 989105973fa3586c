// Continues a list of messages step by step: a search until its page is full, and a live tail for ever.
// Without script, the link "Next" does one step.
// @ts-check
"use strict";

{
  const tailRows = 200;
  const tailMillis = 1000;

  /** @param {string} id */
  const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
  /** @param {number} n */
  const figure = (n) => n.toLocaleString("en");

  /**
   * Returns the element "scan" of the step at a URL.
   * @param {string} url
   * @param {number} rows the most that it may have
   * @param {AbortSignal} signal
   */
  const fetchStep = async (url, rows, signal) => {
    const response = await fetch(`${url}&rows=${rows}`, { signal });
    if (response.redirected) throw new Error("The session has ended. Reload the page to sign in.");
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const step = page.getElementById("scan");
    if (!step) throw new Error(page.querySelector("[role=alert] p")?.textContent ?? response.statusText);
    return step;
  };

  /** @param {HTMLElement} scan */
  const drive = (scan) => {
    const body = /** @type {HTMLTableSectionElement} */ (scan.querySelector("tbody"));
    const toggle = part("scan-toggle");
    const isTail = "tail" in scan.dataset;
    const pageRows = Number(scan.dataset.page);
    let next = "";
    let remaining = NaN;
    let [found, scanned, skipped] = [body.rows.length, 0, 0];
    let failure = "";
    /** @type {AbortController | null} */
    let running = null;

    const hasWork = () => next !== "" && (isTail || found < pageRows);

    /** @param {HTMLElement} step */
    const note = ({ dataset }) => {
      next = dataset.next ?? "";
      remaining = Number(dataset.remaining || NaN);
      scanned += Number(dataset.scanned);
      skipped += Number(dataset.skipped);
    };

    /** @param {HTMLElement} step */
    const add = (step) => {
      const rows = [...step.querySelectorAll("tbody tr")];
      found += rows.length;
      if (isTail) body.prepend(...rows.reverse());
      else body.append(...rows);
      while (body.rows.length > tailRows) body.deleteRow(-1);
      const problems = part("scan-problems");
      problems.append(...step.querySelectorAll("#scan-problems p"));
      while (problems.children.length > 20) problems.firstElementChild?.remove();
    };

    const describeTail = () =>
      `${running ? "Live" : "Paused"}: ${figure(found)} received${found > tailRows ? `, the newest ${tailRows} shown` : ""}.` +
      (remaining ? ` ${figure(remaining)} more have arrived, and are yet to be examined.` : "") +
      (skipped ? ` At least ${figure(skipped)} were skipped to keep up.` : "");

    const describeSearch = () =>
      `${running ? "Searching: " : hasWork() ? "Stopped: " : ""}${figure(found)} shown, ${figure(scanned)} examined` +
      (next && remaining ? `, ${figure(remaining)} left.` : ".");

    const show = () => {
      const status = `${isTail ? describeTail() : describeSearch()} ${failure}`.trim();
      if (part("scan-status").textContent !== status) part("scan-status").textContent = status; // a screen reader says each change
      part("scan-status").classList.toggle("failed", failure !== "");
      toggle.textContent = isTail ? (running ? "Pause" : "Resume") : running ? "Cancel" : "Continue";
      toggle.hidden = !hasWork();
      const link = document.getElementById("scan-next");
      link?.setAttribute("href", next);
      link?.toggleAttribute("hidden", hasWork() || next === "");
      if (isTail) return;
      part("scan-empty").hidden = next !== "";
      part("scan-progress").hidden = !hasWork();
      if (remaining) part("scan-progress").setAttribute("value", String(scanned / (scanned + remaining)));
    };

    const run = async () => {
      const own = (running = new AbortController());
      failure = "";
      try {
        while (hasWork()) {
          show();
          if (isTail) await new Promise((resolve) => setTimeout(resolve, tailMillis));
          own.signal.throwIfAborted();
          if (isTail && document.hidden) continue;
          const step = await fetchStep(next, isTail ? tailRows : pageRows - found, own.signal);
          own.signal.throwIfAborted();
          add(step);
          note(step);
        }
      } catch (error) {
        if (own.signal.aborted) return; // another run may have begun since
        failure = error instanceof Error && error.name === "Error" ? error.message : "The broker does not answer.";
      }
      running = null;
      show();
    };

    toggle.addEventListener("click", () => {
      if (!running) return run();
      running.abort();
      running = null;
      show();
    });
    note(scan);
    run();
  };

  /** @param {HTMLElement} scan */
  const enableActions = (scan) => {
    const button = scan.querySelector("[data-picks]");
    const enable = () => button?.toggleAttribute("disabled", !scan.querySelector("[name=picked]:checked"));
    // console.js has added its listener before, so "select all" has done its work by then.
    document.addEventListener("change", enable);
    addEventListener("pageshow", enable);
    enable();
  };

  const scan = document.getElementById("scan");
  if (scan) {
    drive(scan);
    enableActions(scan);
  }

  // A search's URL is to be shared, so it names only the fields that are set.
  document.querySelector("form.search")?.addEventListener("formdata", (event) => {
    const { formData } = /** @type {FormDataEvent} */ (event);
    for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
  });
}
