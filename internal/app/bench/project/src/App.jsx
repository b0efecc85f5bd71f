import SaveIcon from "@mui/icons-material/Save";
import { Button } from "@mui/material";
import label from "./label.js";

export default function App() {
  return <Button startIcon={<SaveIcon />}>{label}</Button>;
}
