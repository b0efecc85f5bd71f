// Shows a link in a frame of another site's page, and prints the frame's heading each time that it changes.
const { chromium } = require("../../.build/tools/browser/node_modules/playwright-core");

async function main(executablePath, page) {
  const browser = await chromium.launch({
    executablePath,
    args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--test-third-party-cookie-phaseout"],
  });
  try {
    const tab = await browser.newPage();
    tab.on("console", (message) => console.error(message.text(), message.location().url));
    tab.on("pageerror", (error) => console.error(error));
    await tab.goto(page);
    const frame = tab.frameLocator("iframe");
    for (const text of ["first, load 1, live", "second, load 1, live"]) {
      await frame.getByText(text).waitFor({ timeout: 60000 });
      console.log(text);
    }
  } finally {
    await browser.close();
  }
}

main(...process.argv.slice(2));
