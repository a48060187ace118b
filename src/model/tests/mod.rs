mod time;
mod value;
