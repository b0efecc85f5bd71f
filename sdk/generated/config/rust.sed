# Follow no redirect. A call that expects no body would then take one for a success, so it must be an error.
s/client: reqwest::Client::new(),/client: reqwest::Client::builder()\
                .redirect(reqwest::redirect::Policy::custom(|attempt| {\
                    let refusal = format!("the server redirects to {}", attempt.url());\
                    attempt.error(refusal)\
                }))\
                .build()\
                .expect("an HTTP client"),/
