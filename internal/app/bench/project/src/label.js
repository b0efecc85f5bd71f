export default "edit 0";
