# Follow no redirect, and let a command take more than ten seconds.
s/= new OkHttpClient.Builder();/= new OkHttpClient.Builder().followRedirects(false).readTimeout(0, TimeUnit.SECONDS);/
