// Copies the code of a cure. Where the browser refuses that, the code is selected for Ctrl+C.
"use strict";

for (const button of document.querySelectorAll(".copy")) {
  const code = button.parentElement.querySelector("pre");
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code);
      button.textContent = "Selected: now copy it";
    }
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
}
