// What the console's pages gain from script. Each of them works without it.
// @ts-check
"use strict";

{
  const root = document.documentElement;
  const renewMillis = 5000;

  // This runs before the page is drawn, so that it does not flash in the other theme.
  root.classList.add("script");
  try {
    root.dataset.theme = localStorage.getItem("theme") ?? "";
  } catch {
    // The browser forbids storage, and the system's theme applies.
  }

  /** @param {HTMLElement} button */
  const switchTheme = (button) => {
    const system = matchMedia("(prefers-color-scheme: dark)");
    const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
    const label = () => (button.textContent = isDark() ? "Light theme" : "Dark theme");
    label();
    system.addEventListener("change", label);
    button.addEventListener("click", () => {
      root.dataset.theme = isDark() ? "light" : "dark";
      label();
      localStorage.setItem("theme", root.dataset.theme);
    });
  };

  /**
   * Replaces a region, unless the user is clicking or selecting in it. It keeps the focus and how far tables are scrolled.
   * @param {Element} region
   * @param {Element} fresh
   */
  const replace = (region, fresh) => {
    const selection = getSelection();
    const selecting = selection && !selection.isCollapsed && selection.containsNode(region, true);
    if (selecting || region.matches(":active") || region.isEqualNode(fresh)) return;
    const links = () => [...region.querySelectorAll("a")];
    const focused = links().find((link) => link === document.activeElement);
    if (!focused && region.contains(document.activeElement)) return;
    const twins = () => links().filter((link) => link.href === focused?.href);
    const place = focused ? twins().indexOf(focused) : -1;
    const scrolled = [...region.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
    region.replaceChildren(...fresh.childNodes);
    region.querySelectorAll(".scroll").forEach((box, i) => (box.scrollLeft = scrolled[i] ?? 0));
    twins()[place]?.focus({ preventScroll: true });
  };

  /** Loads the page again, and takes its live regions. */
  const renew = async () => {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(4 * renewMillis) });
    if (response.redirected) return location.reload(); // the session has ended
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok) throw new Error(page.querySelector("[role=alert] p")?.textContent ?? response.statusText);
    for (const region of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(region.id);
      if (fresh) replace(region, fresh);
    }
  };

  /** @param {HTMLElement} stale the notice that says since when the page is out of date */
  const keepLive = (stale) => {
    let paused = false;
    let busy = false;
    let renewed = new Date();
    const tick = async () => {
      if (paused || busy || document.hidden) return;
      busy = true;
      try {
        await renew();
        renewed = new Date();
        stale.hidden = true;
      } catch (error) {
        const reason = error instanceof Error && error.name === "Error" ? error.message : "The broker does not answer.";
        stale.textContent = `This page is from ${renewed.toLocaleTimeString()}, and can't be updated. ${reason}`;
        stale.hidden = false;
      }
      busy = false;
    };
    setInterval(tick, renewMillis);
    document.addEventListener("visibilitychange", tick);
    const button = document.getElementById("live");
    button?.addEventListener("click", () => {
      paused = !paused;
      button.textContent = paused ? "Resume updates" : "Pause updates";
      button.classList.toggle("paused", paused);
      tick();
    });
  };

  document.addEventListener("DOMContentLoaded", () => {
    const theme = document.getElementById("theme");
    if (theme) switchTheme(theme);
    const stale = document.getElementById("stale");
    if (stale && document.querySelector("[data-live]")) keepLive(stale);
  });

  document.addEventListener("keydown", (event) => {
    const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
    if (event.key !== "/" || typing || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    document.getElementById("find")?.focus();
  });

  document.addEventListener("change", ({ target }) => {
    if (!(target instanceof HTMLInputElement) || !target.dataset.all) return;
    for (const box of document.getElementsByName(target.dataset.all)) {
      if (box instanceof HTMLInputElement && !box.disabled) box.checked = target.checked;
    }
  });
}
