import { useLayoutEffect, useState } from "preact/hooks";

const stored = "ramet-theme";

export function useTheme() {
  const [theme, setTheme] = useState(localStorage.getItem(stored) ?? "system");
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
    localStorage.setItem(stored, theme);
  }, [theme]);
  return (
    <select aria-label="Theme" value={theme} onChange={(event) => setTheme(event.currentTarget.value)}>
      <option value="system">System theme</option>
      <option value="light">Light theme</option>
      <option value="dark">Dark theme</option>
    </select>
  );
}
