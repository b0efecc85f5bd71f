# Follow no redirect. A call that expects no body would then take one for a success, so it must throw.
s/^        \$options = \[\];$/        $refuse = fn ($request, $response, $uri) => throw new ApiException("The server redirects to $uri", $response->getStatusCode(), $response->getHeaders());\
        $options = [RequestOptions::ALLOW_REDIRECTS => ['on_redirect' => $refuse]];/
