# Follow no redirect.
/^fileprivate final class SessionDelegate/a\
    func urlSession(_ session: URLSession, task: URLSessionTask, willPerformHTTPRedirection response: HTTPURLResponse, newRequest request: URLRequest, completionHandler: @Sendable @escaping (URLRequest?) -> Void) {\
        completionHandler(nil)\
    }\

