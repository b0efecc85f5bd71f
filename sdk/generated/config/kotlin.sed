# Follow no redirect, say where it leads, and let a command take more than ten seconds.
s/= OkHttpClient.Builder()$/&.followRedirects(false).readTimeout(0, java.util.concurrent.TimeUnit.SECONDS)/
s/"Client does not support Redirection responses."/"The server redirects to ${localVarResponse.headers["location"]}"/
